//===- Multiply.cpp - A product, instruction by instruction ---------------===//

#include "lowering/distribute/Lower.h"
#include "lowering/distribute/MatrixHooks.h"
#include "lowering/distribute/SharedMatrix.h"
#include "lowering/matrix/Banks.h"

using namespace mlir;
using namespace symtile;

/// The N of the widest wgmma.
static constexpr unsigned MaxGroupColumns = 256;
/// A left operand in registers is handed over in parts, so that the matrix
/// cores start on it while the rest is still being computed.
static constexpr unsigned HeldStepsAtOnce = 2;

namespace {

/// A thread's sum is a grid of pieces, each of which one instruction updates.
class Product {
public:
  Product(Emitter &e, MultiplyOp op);
  Value byFma();
  Value byWaves();
  Value byGroups();

private:
  Value operand(unsigned side) const { return op->getOperand(side); }
  unsigned axis(unsigned side) const {
    return side ? op.getRhsAxis() : op.getLhsAxis();
  }
  /// Null for an operand in registers.
  BufferType buffer(unsigned side) const {
    return dyn_cast<BufferType>(operand(side).getType());
  }
  ArrayRef<int64_t> shape(unsigned side) const {
    return shapeOf(buffer(side) ? tileOf(buffer(side))
                                : operand(side).getType());
  }
  bool isAcross(unsigned side) const {
    return buffer(side) && buffer(side).getInner() != axis(side);
  }
  Layout layout(unsigned side, ArrayRef<uint32_t> order) const {
    return instruction.operandLayout(side, shape(side), axis(side), order,
                                     op.getType().getShape(), sum);
  }
  Values split(unsigned count);
  Value heldWords(unsigned piece);
  Value descriptor(unsigned side, const Layout &layout);

  Emitter &e;
  mutable MultiplyOp op;
  Instruction instruction;
  Layout sum;
  unsigned depth;
  /// The pieces along each side.
  unsigned down = 1, across = 1;
};

} // namespace

Product::Product(Emitter &e, MultiplyOp op)
    : e(e), op(op), instruction(Instruction::of(op)), sum(e.layoutOf(op)),
      depth(shape(1)[axis(1)]) {
  for (uint32_t basis :
       llvm::drop_begin(sum.registers, instruction.sumMap().registers.size()))
    (basis < op.getType().getDimSize(1) ? across : down) *= 2;
}

Values Product::split(unsigned count) {
  unsigned length = sum.numRegisters() / count;
  return llvm::map_to_vector(llvm::seq(count), [&](unsigned piece) {
    return e.slice(e[op.getAddend()], piece * length, length);
  });
}

Value Product::heldWords(unsigned piece) {
  unsigned length = 1U << instruction.operandMap(0).registers.size();
  return e.bitcast(
      e.slice(e[operand(0)], piece * length, length),
      VectorType::get(length * instruction.elementBytes() / 4, e.getI32Type()));
}

Value Product::byFma() {
  unsigned steps = std::min(depth, e.isSimd() ? 8U : 4U);
  auto loop =
      scf::ForOp::create(e, e.i32(0), e.i32(depth), e.i32(steps), split(down));
  neverUnroll(loop);
  e.setInsertionPointToStart(loop.getBody());
  auto matrix = [&](unsigned side) {
    SmallVector<uint32_t> places;
    for (uint32_t bit : bitsOf(axisBits(shape(side), axis(side))))
      places.push_back(placeOf(buffer(side), bit));
    return SharedMatrix(e, operand(side), layout(side, bitsOf(steps - 1)),
                        e.image(loop.getInductionVar(), places));
  };
  SharedMatrix lhs = matrix(0), rhs = matrix(1);
  Values rows(loop.getRegionIterArgs());
  for (unsigned k = 0; k < steps; ++k) {
    Value right = rhs.read(k * across, across);
    for (auto [index, row] : llvm::enumerate(rows)) {
      Value left = e.splat(lhs.read(k * down + index, 1), across);
      row = instruction.lhs.isInteger()
                ? e.add(row, arith::MulIOp::create(e, left, right))
                : LLVM::FMulAddOp::create(e, left, right, row);
    }
  }
  scf::YieldOp::create(e, rows);
  e.setInsertionPointAfter(loop);
  return e.concat(Values(loop.getResults()));
}

Value Product::byWaves() {
  SmallVector<uint32_t> order = instruction.wideOrder(depth);
  if (!buffer(0))
    order = instruction.chainedOrder(depth);
  else if (isAcross(0) || isAcross(1))
    order = instruction.ownOrder(depth);

  std::optional<SharedMatrix> matrices[2];
  unsigned lengths[2], stepsPerRead = 1;
  for (unsigned side : {0, 1}) {
    lengths[side] = 1U << instruction.operandMap(side).registers.size();
    if (!buffer(side))
      continue;
    Layout held = layout(side, order);
    SharedMatrix &matrix = matrices[side].emplace(e, operand(side), held);
    if (isAcross(side))
      matrix.readAcross(transposingLanes(instruction.unit, held));
    stepsPerRead = std::max(stepsPerRead, matrix.width() / lengths[side]);
  }
  llvm::DenseMap<std::pair<unsigned, unsigned>, Value> factors;
  auto factor = [&](unsigned side, unsigned piece) {
    Value &words = factors[{side, piece}];
    if (std::optional<SharedMatrix> &matrix = matrices[side]; !words)
      words = matrix ? matrix->readWords(piece * lengths[side], lengths[side])
                     : heldWords(piece);
    return Factor{words};
  };

  // In an order that uses up each read of the left operand soon.
  Values pieces = split(down * across);
  for (unsigned first = 0; first < depth / instruction.depth;
       first += stepsPerRead)
    for (unsigned m = 0; m < down; ++m)
      for (unsigned k = first; k < first + stepsPerRead; ++k)
        for (unsigned n = 0; n < across; ++n) {
          Value &piece = pieces[m * across + n];
          Factor lhs = factor(0, k * down + m), rhs = factor(1, k * across + n);
          piece = e.matrixHooks.multiply(e, instruction, lhs, rhs, piece);
        }
  return e.concat(pieces);
}

/// That of the first piece of this group of waves. The PTX manual's "Matrix
/// Descriptor Format" has the fields.
Value Product::descriptor(unsigned side, const Layout &layout) {
  BufferType type = buffer(side);
  SmallVector<uint32_t> places{0, 0};
  for (uint32_t basis : llvm::drop_begin(layout.warps, 2))
    places.push_back(placeOf(type, basis));
  Value start = e.add(offsetOf(e, operand(side)), e.image(e.wave(), places));
  Value address = e.mask(e.matrixHooks.describedAddress(e, start), 0x3FFFF);

  uint64_t width = panelBytesOf(type);
  uint64_t nextPanel = isAcross(side) ? depth * width : VectorBytes;
  uint64_t swizzle = llvm::Log2_64(2 * BankBytes / width);
  uint64_t fields = nextPanel / 16 << 16 | 8 * width / 16 << 32 | swizzle << 62;
  return e.add(e.toWord(e.shiftRight(address, 4)),
               static_cast<int64_t>(fields));
}

Value Product::byGroups() {
  unsigned each = std::min(across, MaxGroupColumns / instruction.columns());
  unsigned steps = depth / instruction.depth;
  unsigned batch = buffer(0) ? steps : HeldStepsAtOnce;
  Values held;
  Layout layouts[2];
  Value descriptors[2];
  for (unsigned side : {0, 1}) {
    layouts[side] = layout(side, instruction.ownOrder(depth));
    if (buffer(side))
      descriptors[side] = descriptor(side, layouts[side]);
  }
  auto factor = [&](unsigned side, unsigned piece) -> Factor {
    if (!buffer(side))
      return {held[piece]};
    uint32_t index = layouts[side].elementOf(
        piece << instruction.operandMap(side).registers.size());
    return {e.add(descriptors[side], placeOf(buffer(side), index) / 16),
            isAcross(side)};
  };

  Values pieces = split(down * across / each);
  // Unless the last iteration's multiply is still adding to them.
  if (!op.getInFlight() ||
      llvm::none_of(op->getUsers(), llvm::IsaPred<scf::YieldOp>))
    for (Value &piece : pieces)
      piece = e.matrixHooks.settled(e, piece);
  for (unsigned k = 0; k < steps; ++k) {
    if (k % batch == 0) {
      while (!buffer(0) && held.size() < std::min(k + batch, steps) * down)
        held.push_back(e.matrixHooks.settled(e, heldWords(held.size())));
      e.matrixHooks.beginGroup(e);
    }
    for (unsigned m = 0; m < down; ++m)
      for (unsigned n = 0; n < across; n += each) {
        Value &piece = pieces[(m * across + n) / each];
        Factor lhs = factor(0, k * down + m), rhs = factor(1, k * across + n);
        piece = e.matrixHooks.multiply(e, instruction, lhs, rhs, piece);
      }
  }
  e.matrixHooks.endGroup(e);
  return e.matrixHooks.awaitGroups(e, e.concat(pieces), op.getInFlight());
}

void symtile::lower(Emitter &e, MultiplyOp op) {
  Product product(e, op);
  if (op.getUnit() == MatrixUnit::Fma)
    e.define(op, product.byFma());
  else if (op.getUnit() == MatrixUnit::Wgmma)
    e.define(op, product.byGroups());
  else
    e.define(op, product.byWaves());
}

void symtile::lower(Emitter &e, FinishOp op) {
  e.define(op, e.matrixHooks.awaitGroups(e, e[op.getSum()], 0));
}
