//===- Memory.cpp - Pointers, loads and stores ----------------------------===//

#include "lowering/distribute/Lower.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace symtile;

/// The axis along which the first registers are neighbours, and how many are.
static std::pair<unsigned, unsigned> registerRun(Emitter &e,
                                                 AccessOpInterface op) {
  ArrayRef<int64_t> shape = shapeOf(op.getOffsets().getType());
  Layout layout = e.layoutOf(op.getOffsets());
  for (unsigned axis = 0; axis < shape.size(); ++axis) {
    uint32_t bits = axisBits(shape, axis);
    if (unsigned run = layout.run(bits & -bits); run > 1)
      return {axis, std::min<unsigned>(run, shape[axis])};
  }
  return {0, 1};
}

unsigned Pieces::widest(Emitter &e, AccessOpInterface op) {
  auto [axis, run] = registerRun(e, op);
  return std::min(run, e.contiguity.vectorWidth(op, axis));
}

unsigned Pieces::longest(Emitter &e, AccessOpInterface op) {
  auto [axis, run] = registerRun(e, op);
  return std::min<int64_t>(run,
                           e.contiguity.of(op.getOffsets())[axis].contiguity);
}

unsigned Pieces::underOneMask(Emitter &e, AccessOpInterface op) {
  return e.contiguity.of(op.getMask())[registerRun(e, op).first].constancy;
}

static Value locate(Emitter &e, AccessOpInterface op, unsigned reg) {
  PointerType pointer = op.getBase().getType();
  Value offset = e.at(e[op.getOffsets()], reg);
  if (!op->hasAttr(RemoteAttr) || !offset.getType().isInteger(64))
    return e.advance(e[op.getBase()], e.lowerType(pointer.getElementType()),
                     offset);
  // LLVM would keep the peer's offset and the rest in separate registers, and
  // add them up again on each iteration.
  Value bytes = e.shiftLeft(offset, llvm::Log2_32(pointer.getElementBytes()));
  return e.advance(e[op.getBase()], e.getI8Type(), e.hooks.opaque(e, bytes));
}

/// The argument that an operand's load reaches by 32-bit steps alone, or null.
static BlockArgument nearRootOf(AccessOpInterface op) {
  auto kernel = op->getParentOfType<func::FuncOp>();
  if (!op->hasAttr(OperandAttr) || op->hasAttr(RemoteAttr) ||
      kernel->hasAttr(WideAttr) ||
      getElementTypeOrSelf(op.getOffsets()).isInteger(64))
    return {};
  BlockArgument root = rootOf(op.getBase());
  kernel.walk([&](OffsetOp step) {
    if (step.getOffset().getType().isInteger(64) &&
        !step.getOffset().getDefiningOp<PeerOffsetOp>() && rootOf(step) == root)
      root = {};
  });
  return root;
}

Pieces::Pieces(Emitter &e, AccessOpInterface op, unsigned width)
    : layout(e.layoutOf(op.getOffsets())), width(width),
      element(e.lowerType(op.getBase().getType().getElementType())), e(e),
      op(op), owner(e.isOwner(layout)), nearRoot(nearRootOf(op)) {
  ArrayRef<int64_t> shape = shapeOf(op.getOffsets().getType());
  Facts facts = e.contiguity.of(op.getOffsets());
  for (unsigned axis = 0; axis < shape.size(); ++axis) {
    uint32_t bits =
        spreadBits(facts[axis].contiguity - 1, axisBits(shape, axis));
    if (llvm::popcount(bits) > llvm::popcount(runBits))
      runBits = bits;
  }
  for (unsigned reg : starts())
    if (!(layout.elementOf(reg) & runBits))
      runStarts[reg] = locate(e, op, reg);
}

SmallVector<unsigned> Pieces::starts() const {
  SmallVector<unsigned> registers;
  for (unsigned reg = 0; reg < layout.numRegisters(); reg += width)
    registers.push_back(reg);
  return registers;
}

Value Pieces::pointer(unsigned reg) const {
  // Within a run, one address in a register serves with constant offsets.
  uint32_t index = layout.elementOf(reg);
  return e.advance(runStarts.at(layout.registerOf(index & ~runBits)), element,
                   e.i32(packBits(index, runBits)));
}

Value Pieces::mask(unsigned reg) const {
  if (!op.getMask() || matchPattern(op.getMask(), m_One()))
    return {};
  return e.at(e[op.getMask()], reg);
}

Value Pieces::ownerMask(unsigned reg) const { return e.both(mask(reg), owner); }

Transfer Pieces::transfer(Value address, Value mask, bool isVolatile) const {
  unsigned bytes = width * element.getIntOrFloatBitWidth() / 8;
  Type type = e.getIntegerType(bytes * 8);
  if (bytes > 4)
    type = VectorType::get(bytes / 4, e.getI32Type());
  BlockArgument root = rootOf(op.getBase());
  bool mayBeSymmetric =
      !root || cast<PointerType>(root.getType()).isSymmetric();
  return {address, type, bytes, mask, isVolatile, mayBeSymmetric, {}, {}, {}};
}

Transfer Pieces::reading(unsigned reg) const {
  Transfer read = transfer(pointer(reg), mask(reg), /*isVolatile=*/false);
  if (!nearRoot || e.contiguity.of(nearRoot).front().divisibility < read.bytes)
    return read;
  auto low = [&](Value value) { return e.resize(value, e.getI32Type()); };
  uint32_t index = layout.elementOf(reg);
  Value first = e.at(e[op.getOffsets()], layout.registerOf(index & ~runBits));
  read.root = e[nearRoot];
  read.fromRoot = arith::SubIOp::create(e, low(e.addressOf(e[op.getBase()])),
                                        low(e.addressOf(read.root)));
  read.fromBase = e.shiftLeft(e.add(low(first), packBits(index, runBits)),
                              llvm::Log2_32(read.bytes / width));
  return read;
}

Value Pieces::load(Value address, Value mask, bool isVolatile) const {
  return e.bitcast(e.hooks.load(e, transfer(address, mask, isVolatile)),
                   VectorType::get(width, element));
}

void Pieces::store(Value address, Value mask, bool isVolatile,
                   Value piece) const {
  Transfer whole = transfer(address, mask, isVolatile);
  e.hooks.store(e, whole, e.bitcast(piece, whole.type));
}

LogicalResult symtile::checkWords(Emitter &e, AccessOpInterface op) {
  if (wordBytesOf(op) < 16 || Pieces::widest(e, op) == 2)
    return success();
  return op->emitError(
      "a 16-byte word needs its two elements to be adjacent, "
      "aligned to 16 bytes and under one mask, and that cannot "
      "be shown here");
}

void symtile::lower(Emitter &e, OffsetOp op) {
  e.define(op, e.advance(e[op.getBase()],
                         e.lowerType(op.getType().getElementType()),
                         e[op.getOffset()]));
}

void symtile::lower(Emitter &e, PointerCastOp op) {
  Value source = e[op.getSource()];
  if (!isa<PointerType>(op.getSource().getType()))
    source = e.pointerTo(source);
  e.define(op, isa<PointerType>(op.getType()) ? source : e.addressOf(source));
}

namespace {

/// An access on `cpu`, where a run of any length and alignment is one vector,
/// and the mask may differ within it.
class SimdAccess {
public:
  SimdAccess(Emitter &e, AccessOpInterface op);
  Value load();
  void store(Value value);

private:
  Value masks(unsigned reg, unsigned length) const;
  Values groupMasks(unsigned reg) const;
  Value hiddenMasks(unsigned reg) const;
  /// Whether the whole run is wanted. Null if it always is.
  Value isFull(unsigned reg) const;
  void storeWhole(Value part, Value pointer);

  Emitter &e;
  mutable AccessOpInterface op;
  Pieces pieces;
  unsigned alignment;
  /// Each run has one mask.
  bool isUniform = true;
  /// If it has only a few: the elements under each. Otherwise zero.
  unsigned group = 0;
};

} // namespace

SimdAccess::SimdAccess(Emitter &e, AccessOpInterface op)
    : e(e), op(op), pieces(e, op, Pieces::longest(e, op)),
      alignment(op.getBase().getType().getElementBytes()) {
  if (!op.getMask())
    return;
  unsigned constancy = Pieces::underOneMask(e, op);
  isUniform = constancy >= pieces.width;
  if (constancy >= 8 && !isUniform)
    group = constancy;
}

/// As scalars, since a long vector of booleans is slow without AVX-512.
Values SimdAccess::groupMasks(unsigned reg) const {
  Values scalars;
  for (unsigned at = 0; at < pieces.width; at += group)
    scalars.push_back(e.at(e[op.getMask()], reg + at));
  return scalars;
}

Value SimdAccess::masks(unsigned reg, unsigned length) const {
  if (!op.getMask())
    return e.integer(VectorType::get(length, e.getI1Type()), 1);
  return e.slice(e[op.getMask()], reg, length);
}

/// With AVX2, LLVM 22.1 reads the whole vector if it finds late that the mask
/// is all false. So it is never allowed to know.
Value SimdAccess::hiddenMasks(unsigned reg) const {
  Value zero = e.assembly(e.getI32Type(), "", "=r,0", e.i32(0));
  if (group)
    return e.concat(llvm::map_to_vector(groupMasks(reg), [&](Value mask) {
      return e.splat(e.exclusiveOr(mask, e.isNonzero(zero)), group);
    }));
  return e.exclusiveOr(masks(reg, pieces.width),
                       e.splat(e.isNonzero(zero), pieces.width));
}

Value SimdAccess::isFull(unsigned reg) const {
  if (isUniform)
    return pieces.mask(reg);
  if (group) {
    Value all;
    for (Value mask : groupMasks(reg))
      all = e.both(all, mask);
    return all;
  }
  return LLVM::vector_reduce_and::create(e, e.getI1Type(),
                                         masks(reg, pieces.width));
}

Value SimdAccess::load() {
  unsigned length = pieces.layout.numRegisters();
  if (pieces.width == 1 && length > 1) {
    Type type = VectorType::get(length, pieces.element);
    return LLVM::masked_gather::create(
        e, type, e.advance(e[op.getBase()], pieces.element, e[op.getOffsets()]),
        masks(0, length), e.zero(type), e.getI32IntegerAttr(alignment));
  }
  Type type = VectorType::get(pieces.width, pieces.element);
  Values parts;
  for (unsigned reg : pieces.starts()) {
    Value pointer = pieces.pointer(reg);
    auto whole = [&]() -> Value {
      return LLVM::LoadOp::create(e, type, pointer, alignment);
    };
    Value full = isFull(reg), part = e.zero(type);
    if (!isUniform)
      part = e.choose(
          e.negate(full),
          [&]() -> Value {
            return LLVM::MaskedLoadOp::create(
                e, type, pointer, hiddenMasks(reg), e.zero(type), alignment);
          },
          part);
    parts.push_back(e.choose(full, whole, part));
  }
  return e.concat(parts);
}

/// A loop of long puts streams them past the cache: another core will read
/// them, and an ordinary store first fetches the line that it overwrites.
void SimdAccess::storeWhole(Value part, Value pointer) {
  constexpr unsigned LineBytes = 64;
  bool streams = op->hasAttr(RemoteAttr) &&
                 pieces.width * alignment >= 4 * LineBytes &&
                 op->getParentOfType<LoopLikeOpInterface>();
  Value cached;
  if (streams) {
    e.streams = true;
    cached = e.isNonzero(e.mask(e.addressOf(pointer), LineBytes - 1));
    e.when(e.negate(cached), [&] {
      LLVM::StoreOp::create(e, part, pointer, LineBytes, /*isVolatile=*/false,
                            /*isNonTemporal=*/true);
    });
  }
  // Volatile, or LLVM would merge the two into one ordinary store.
  e.when(cached, [&] {
    LLVM::StoreOp::create(e, part, pointer, alignment, /*isVolatile=*/streams);
  });
}

void SimdAccess::store(Value value) {
  unsigned length = pieces.layout.numRegisters();
  e.when(e.isOwner(pieces.layout), [&] {
    if (pieces.width == 1 && length > 1) {
      LLVM::masked_scatter::create(
          e, value,
          e.advance(e[op.getBase()], pieces.element, e[op.getOffsets()]),
          masks(0, length), alignment);
      return;
    }
    for (unsigned reg : pieces.starts()) {
      Value part = e.slice(value, reg, pieces.width);
      Value pointer = pieces.pointer(reg);
      Value full = isFull(reg);
      e.when(full, [&] { storeWhole(part, pointer); });
      if (!isUniform)
        e.when(e.negate(full), [&] {
          LLVM::MaskedStoreOp::create(e, part, pointer, hiddenMasks(reg),
                                      alignment);
        });
    }
  });
}

void symtile::lower(Emitter &e, LoadOp op) {
  bool isVolatile = op.getIsVolatile();
  if (e.isSimd() && !isVolatile)
    return e.define(op, SimdAccess(e, op).load());
  Pieces pieces(e, op, Pieces::widest(e, op));
  Values parts;
  for (unsigned reg : pieces.starts())
    parts.push_back(
        isVolatile
            ? pieces.load(pieces.pointer(reg), pieces.ownerMask(reg), true)
            : e.bitcast(e.hooks.load(e, pieces.reading(reg)),
                        VectorType::get(pieces.width, pieces.element)));
  Value result = e.concat(parts);
  if (usesSharedMemory(op, e.block))
    result = shareFromOwners(e, result, pieces.layout);
  e.define(op, result);
}

llvm::DenseSet<Operation *> symtile::usersOfBatches(Emitter &e, Block &block) {
  constexpr unsigned LeastLoads = 4, LeastBytes = 64, MostBytes = 256;
  llvm::DenseSet<Operation *> found, users;
  unsigned loads = 0, bytes = 0;
  for (Operation &op : block) {
    if (users.contains(&op)) {
      // Elsewhere the vectors of a few loads stay together by themselves.
      bool mayPart =
          loads >= LeastLoads || (isa<scf::ForOp>(op.getParentOp()) &&
                                  op.hasTrait<OpTrait::Elementwise>());
      if (mayPart && bytes >= LeastBytes && bytes <= MostBytes)
        found.insert(&op);
      users.clear();
      loads = bytes = 0;
    }
    auto load = dyn_cast<LoadOp>(op);
    if (!load || !isTile(load.getType()))
      continue;
    ++loads;
    bytes += e.layoutOf(load).numRegisters() *
             load.getBase().getType().getElementBytes();
    for (Operation *user : load->getUsers())
      users.insert(block.findAncestorOpInBlock(*user));
  }
  return found;
}

void symtile::lower(Emitter &e, StoreOp op) {
  bool isWords = op.getWord().has_value();
  if (e.isSimd() && !isWords)
    return SimdAccess(e, op).store(e[op.getValue()]);
  Pieces pieces(e, op, Pieces::widest(e, op));
  for (unsigned reg : pieces.starts())
    pieces.store(pieces.pointer(reg), pieces.ownerMask(reg), isWords,
                 e.slice(e[op.getValue()], reg, pieces.width));
}
