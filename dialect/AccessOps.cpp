//===- AccessOps.cpp - Verifiers of the ops that touch memory -------------===//

#include "dialect/Dialect.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace symtile;

/// Each destination of a row becomes a put of its own.
static constexpr int64_t MaxRoutes = 64;

/// `data` holds elements of the base; null values are skipped.
static LogicalResult verifyAccess(AccessOpInterface op, ArrayRef<Value> data,
                                  Value peer = {}) {
  Type offsets = op.getOffsets().getType();
  auto expect = [&](Value value, Type element,
                    StringRef what) -> LogicalResult {
    Type expected = withElement(offsets, element);
    if (!value || value.getType() == expected)
      return success();
    return op->emitOpError()
           << what << " must be " << expected << ", not " << value.getType();
  };
  Builder builder(op->getContext());
  for (Value value : data)
    if (failed(expect(value, op.getBase().getType().getElementType(), "value")))
      return failure();
  if (peer && isTile(peer.getType()) &&
      failed(expect(peer, builder.getI32Type(), "a tile of ranks")))
    return failure();
  return expect(op.getMask(), builder.getI1Type(), "mask");
}

static LogicalResult verifySymmetric(Operation *op, PointerType pointer) {
  if (pointer.isSymmetric())
    return success();
  return op->emitOpError() << "reaches a peer, so it needs symmetric memory, "
                           << "not " << pointer;
}

static LogicalResult verifyRemote(AccessOpInterface op, ArrayRef<Value> data,
                                  Value peer) {
  return failure(failed(verifySymmetric(op, op.getBase().getType())) ||
                 failed(verifyAccess(op, data, peer)));
}

static LogicalResult verifyUncached(AccessOpInterface op) {
  if (op.getBase().getType().getMemory() != Memory::Cached)
    return success();
  return op->emitOpError("cannot use cached memory, where a peer's write may "
                         "stay unseen");
}

static LogicalResult verifyWord(AccessOpInterface op) {
  if (!op->hasAttr("word"))
    return success();
  unsigned bytes = wordBytesOf(op);
  if (bytes != 8 && bytes != 16)
    return op->emitOpError() << "a word has 8 or 16 bytes, not " << bytes;
  if (!op.getBase().getType().getElementType().isInteger(64))
    return op->emitOpError("words are made of i64 elements");
  ArrayRef<int64_t> shape = shapeOf(op.getOffsets().getType());
  if (bytes == 16 && (shape.empty() || shape.back() < 2))
    return op->emitOpError("16-byte words need a last axis of at least 2");
  return success();
}

OpFoldResult OffsetOp::fold(FoldAdaptor adaptor) {
  return matchPattern(getOffset(), m_Zero()) ? getBase() : OpFoldResult();
}

LogicalResult PointerCastOp::verify() {
  if (!isa<PointerType>(getSource().getType()) && !isa<PointerType>(getType()))
    return emitOpError("one side must be a pointer");
  return success();
}

LogicalResult LoadOp::verify() { return verifyAccess(*this, getResult()); }

void LoadOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  effects.emplace_back(MemoryEffects::Read::get());
  if (getIsVolatile())
    effects.emplace_back(MemoryEffects::Write::get());
}

LogicalResult StoreOp::verify() {
  return failure(failed(verifyAccess(*this, getValue())) ||
                 failed(verifyWord(*this)));
}

LogicalResult AtomicOp::verify() {
  PointerType pointer = getBase().getType();
  if (pointer.getElementBytes() < 2)
    return emitOpError("words have 16, 32 or 64 bits");
  if ((getKind() == AtomicKind::Cas) != static_cast<bool>(getCompare()))
    return emitOpError("cas, and nothing else, takes a value to compare with");
  if (isa<FloatType>(pointer.getElementType()) &&
      !llvm::is_contained({AtomicKind::Xchg, AtomicKind::Cas, AtomicKind::Add,
                           AtomicKind::Min, AtomicKind::Max},
                          getKind()))
    return emitOpError() << stringifyAtomicKind(getKind()) << " needs integers";
  SmallVector<Value> data{getValue(), getCompare(), getResult()};
  if (!getPeer())
    return verifyAccess(*this, data);
  if (getScope() != Scope::System)
    return emitOpError("on a peer must have system scope");
  return failure(failed(verifyRemote(*this, data, getPeer())) ||
                 failed(verifyUncached(*this)));
}

LogicalResult PutOp::verify() {
  return failure(failed(verifyRemote(*this, getValue(), getPeer())) ||
                 failed(verifyWord(*this)));
}

LogicalResult GetOp::verify() {
  return verifyRemote(*this, getResult(), getPeer());
}

LogicalResult PutBytesOp::verify() {
  return verifySymmetric(*this, getDestination().getType());
}

LogicalResult GetBytesOp::verify() {
  return verifySymmetric(*this, getSource().getType());
}

LogicalResult SignalOp::verify() {
  return failure(failed(verifyRemote(*this, getValue(), getPeer())) ||
                 failed(verifyUncached(*this)));
}

LogicalResult WaitOp::verify() {
  return failure(failed(verifyAccess(*this, getValue(), getSource())) ||
                 failed(verifyUncached(*this)));
}

LogicalResult PollOp::verify() {
  return failure(failed(verifyWord(*this)) ||
                 failed(verifyAccess(*this, getResult(), getSource())) ||
                 failed(verifyUncached(*this)));
}

LogicalResult ProxyOp::verify() {
  bool reads = getKind() == ProxyKind::Get || getKind() == ProxyKind::Atomic;
  bool updates = getKind() != ProxyKind::Get && getKind() != ProxyKind::Put;
  if (reads != static_cast<bool>(getResult()) ||
      updates != getUpdate().has_value() ||
      (getKind() == ProxyKind::Get) == static_cast<bool>(getValue()))
    return emitOpError("has the wrong operands or results for its kind");
  return verifyRemote(*this, {getValue(), getCompare(), getResult()},
                      getPeer());
}

template <typename Op>
static LogicalResult verifyRoutes(Op op, Type rows) {
  ArrayRef<int64_t> routes = shapeOf(op.getPeers().getType());
  if (routes != shapeOf(op.getSlots().getType()))
    return op.emitOpError("peers and slots must have one shape");
  if (routes[0] != shapeOf(rows)[0])
    return op.emitOpError() << "has routes for " << routes[0] << " rows, not "
                            << shapeOf(rows)[0];
  if (routes[1] > MaxRoutes)
    return op.emitOpError()
           << "a row has at most " << MaxRoutes << " routes, not " << routes[1];
  if (op.getMask() && shapeOf(op.getMask().getType()) != shapeOf(rows))
    return op.emitOpError("mask must have the shape of the rows");
  return verifySymmetric(op, op.getBuffer().getType());
}

LogicalResult DispatchOp::verify() {
  Type element = getBuffer().getType().getElementType();
  if (getRows().getType().getElementType() != element)
    return emitOpError() << "rows must hold " << element;
  return verifyRoutes(*this, getRows().getType());
}

LogicalResult CombineOp::verify() {
  Type element = getBuffer().getType().getElementType();
  if (!isa<FloatType>(element) || element.isF64())
    return emitOpError() << "sums floats of up to 32 bits, not " << element;
  return verifyRoutes(*this, getType());
}
