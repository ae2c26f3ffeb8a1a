//===- VectorBuilder.cpp - Builds one thread's arithmetic -----------------===//

#include "lowering/distribute/VectorBuilder.h"

using namespace mlir;
using namespace symtile;

unsigned symtile::lengthOf(Value vector) {
  auto type = dyn_cast<VectorType>(vector.getType());
  return type ? type.getNumElements() : 1;
}

static unsigned widthOf(Type type) {
  return getElementTypeOrSelf(type).getIntOrFloatBitWidth();
}

Value VectorBuilder::integer(Type type, int64_t value) {
  TypedAttr attr = getIntegerAttr(getElementTypeOrSelf(type),
                                  APInt(64, value).trunc(widthOf(type)));
  if (auto vector = dyn_cast<VectorType>(type))
    attr = DenseElementsAttr::get(vector, attr);
  return arith::ConstantOp::create(*this, attr);
}

Value VectorBuilder::zero(Type type) {
  return arith::ConstantOp::create(*this, getZeroAttr(type));
}

Value VectorBuilder::add(Value a, Value b) {
  return arith::AddIOp::create(*this, a, b);
}

Value VectorBuilder::mask(Value a, int64_t bits) {
  return arith::AndIOp::create(*this, a, like(a, bits));
}

Value VectorBuilder::exclusiveOr(Value a, Value b) {
  return arith::XOrIOp::create(*this, a, b);
}

Value VectorBuilder::image(Value a, ArrayRef<uint32_t> images) {
  // Bits that move by the same distance share one mask and shift.
  std::map<int, uint32_t> bitsByDistance;
  for (auto [bit, to] : llvm::enumerate(images))
    for (uint32_t rest = to; rest; rest &= rest - 1)
      bitsByDistance[llvm::countr_zero(rest) - static_cast<int>(bit)] |= 1U
                                                                         << bit;
  Value result = like(a, 0);
  for (auto [distance, bits] : bitsByDistance) {
    Value field = mask(a, bits);
    result = exclusiveOr(result, distance < 0 ? shiftRight(field, -distance)
                                              : shiftLeft(field, distance));
  }
  return result;
}

Value VectorBuilder::shiftLeft(Value a, unsigned bits) {
  return bits ? arith::ShLIOp::create(*this, a, like(a, bits)) : a;
}

Value VectorBuilder::shiftRight(Value a, unsigned bits) {
  return bits ? arith::ShRUIOp::create(*this, a, like(a, bits)) : a;
}

Value VectorBuilder::compare(arith::CmpIPredicate predicate, Value a, Value b) {
  return arith::CmpIOp::create(*this, predicate, a, b);
}

Value VectorBuilder::isZero(Value a) {
  return compare(arith::CmpIPredicate::eq, a, like(a, 0));
}

Value VectorBuilder::isNonzero(Value a) {
  return compare(arith::CmpIPredicate::ne, a, like(a, 0));
}

Value VectorBuilder::select(Value condition, Value a, Value b) {
  return arith::SelectOp::create(*this, condition, a, b);
}

Value VectorBuilder::resize(Value a, Type element) {
  Type type = withElement(a.getType(), getElementTypeOrSelf(element));
  if (type == a.getType())
    return a;
  if (widthOf(type) < widthOf(a.getType()))
    return arith::TruncIOp::create(*this, type, a);
  return arith::ExtUIOp::create(*this, type, a);
}

Value VectorBuilder::signExtend(Value a, Type element) {
  Type type = withElement(a.getType(), element);
  return type == a.getType() ? a : arith::ExtSIOp::create(*this, type, a);
}

Value VectorBuilder::bitcast(Value a, Type type) {
  return type == a.getType() ? a : LLVM::BitcastOp::create(*this, type, a);
}

Value VectorBuilder::toWord(Value scalar) {
  return resize(bitcast(scalar, getIntegerType(widthOf(scalar.getType()))),
                getI64Type());
}

Value VectorBuilder::fromWord(Value word, Type type) {
  return bitcast(resize(word, getIntegerType(widthOf(type))), type);
}

Value VectorBuilder::orTrue(Value condition) {
  return condition ? condition : integer(getI1Type(), 1);
}

Value VectorBuilder::both(Value a, Value b) {
  if (!a || !b)
    return a ? a : b;
  return arith::AndIOp::create(*this, a, b);
}

Value VectorBuilder::either(Value a, Value b) {
  return a && b ? arith::OrIOp::create(*this, a, b) : Value();
}

Value VectorBuilder::negate(Value condition) {
  return isZero(orTrue(condition));
}

Value VectorBuilder::any(Value conditions) {
  if (!conditions)
    return {};
  llvm::SetVector<Value> distinct;
  for (unsigned i = 0; i < lengthOf(conditions); ++i)
    distinct.insert(at(conditions, i));
  Value result = distinct.front();
  for (Value condition : llvm::drop_begin(distinct))
    result = either(result, condition);
  return result;
}

Value VectorBuilder::rarely(Value condition) {
  return LLVM::ExpectOp::create(*this, orTrue(condition),
                                integer(getI1Type(), 0));
}

void VectorBuilder::when(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  body();
}

Value VectorBuilder::choose(Value condition, function_ref<Value()> body,
                            Value otherwise) {
  if (!condition)
    return body();
  auto branch = scf::IfOp::create(*this, otherwise.getType(), condition,
                                  /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(*this, body());
  setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(*this, otherwise);
  return branch.getResult(0);
}

Value VectorBuilder::at(Value vector, unsigned index) {
  if (!vector || !isa<VectorType>(vector.getType()))
    return vector;
  if (Value known = elements.lookup({vector, index}))
    return known;
  // Beside the vector, so that it serves wherever the vector does.
  InsertionGuard guard(*this);
  setInsertionPointAfterValue(vector);
  Value element = recompute(vector, index);
  if (!element)
    element = LLVM::ExtractElementOp::create(*this, vector, i32(index));
  elements[{vector, index}] = element;
  return element;
}

/// Often only a few elements of a tile of offsets are read. Besides being
/// quicker, computing them as scalars avoids an AVX-512 pattern for which LLVM
/// 22.1 extracts the wrong element of a broadcast.
Value VectorBuilder::recompute(Value vector, unsigned index) {
  Operation *op = vector.getDefiningOp();
  if (auto shuffle = dyn_cast_or_null<LLVM::ShuffleVectorOp>(op)) {
    unsigned from = shuffle.getMask()[index],
             length = lengthOf(shuffle.getV1());
    return at(from < length ? shuffle.getV1() : shuffle.getV2(), from % length);
  }
  if (auto constant = dyn_cast_or_null<arith::ConstantOp>(op))
    return arith::ConstantOp::create(
        *this, cast<DenseElementsAttr>(constant.getValue())
                   .getValues<TypedAttr>()[index]);
  auto isInteger = [](Type type) {
    return getElementTypeOrSelf(type).isInteger();
  };
  if (!op || !isa<arith::ArithDialect>(op->getDialect()) ||
      op->getNumResults() != 1 ||
      !llvm::all_of(op->getOperandTypes(), isInteger))
    return {};
  Values operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return at(operand, index); });
  Operation *scalar = clone(*op);
  scalar->setOperands(operands);
  scalar->getResult(0).setType(getElementTypeOrSelf(vector));
  return scalar->getResult(0);
}

Value VectorBuilder::pick(Value vector, ArrayRef<int32_t> indices) {
  if (!isa<VectorType>(vector.getType()))
    vector = join(vector);
  if (llvm::equal(indices, llvm::seq(static_cast<int32_t>(lengthOf(vector)))))
    return vector;
  return LLVM::ShuffleVectorOp::create(*this, vector, vector, indices);
}

Value VectorBuilder::slice(Value vector, unsigned start, unsigned length) {
  return pick(vector,
              llvm::to_vector_of<int32_t>(llvm::seq(start, start + length)));
}

Value VectorBuilder::splat(Value scalar, unsigned length) {
  return pick(scalar, SmallVector<int32_t>(length, 0));
}

Value VectorBuilder::join(ArrayRef<Value> scalars) {
  auto length = static_cast<int64_t>(scalars.size());
  Value vector = LLVM::PoisonOp::create(
      *this, VectorType::get(length, scalars.front().getType()));
  for (int64_t i = 0; i < length; ++i)
    vector = LLVM::InsertElementOp::create(*this, vector, scalars[i], i32(i));
  for (int64_t i = 0; i < length; ++i)
    elements[{vector, i}] = scalars[i];
  return vector;
}

Value VectorBuilder::concat(ArrayRef<Value> vectors) {
  if (vectors.size() == 1)
    return vectors.front();
  Value low = concat(vectors.take_front(vectors.size() / 2));
  Value high = concat(vectors.take_back(vectors.size() / 2));
  return LLVM::ShuffleVectorOp::create(
      *this, low, high,
      llvm::to_vector_of<int32_t>(llvm::seq(2 * lengthOf(low))));
}

Value VectorBuilder::intrinsic(const Twine &name, Type result,
                               ValueRange operands) {
  StringAttr full = getStringAttr("llvm." + name);
  if (result)
    return LLVM::CallIntrinsicOp::create(*this, result, full, operands)
        .getResults();
  LLVM::CallIntrinsicOp::create(*this, full, operands);
  return {};
}

Value VectorBuilder::assembly(Type result, StringRef text,
                              StringRef constraints, ValueRange operands,
                              bool hasEffects) {
  return LLVM::InlineAsmOp::create(*this, result, operands, text, constraints,
                                   hasEffects, /*is_align_stack=*/false,
                                   LLVM::TailCallKind::None,
                                   LLVM::AsmDialectAttr(), ArrayAttr())
      .getRes();
}
