//===- Folds.cpp - Reductions and scans -----------------------------------===//
//
// Both take the bits of the axis one at a time. For each, a thread gets the two
// totals that differ in that bit, wherever they are, and combines them.
//
//===----------------------------------------------------------------------===//

#include "lowering/distribute/Lower.h"

using namespace mlir;
using namespace symtile;

/// Each warp bit that one exchange brings in doubles what a thread reads.
static constexpr unsigned WarpBitsAtOnce = 3;

/// Runs the combiner of `op` on whole vectors.
static Values combine(Emitter &e, Operation *op, const Values &left,
                      const Values &right) {
  Block &body = op->getRegion(0).front();
  unsigned length = lengthOf(left.front());
  IRMapping inner;
  inner.map(body.getArguments().take_front(left.size()), left);
  inner.map(body.getArguments().take_back(right.size()), right);
  auto operandsOf = [&](Operation &user) {
    return llvm::map_to_vector(user.getOperands(), [&](Value value) {
      return inner.contains(value) ? inner.lookup(value)
                                   : e.splat(e[value], length);
    });
  };
  for (Operation &step : body.without_terminator())
    inner.map(step.getResults(),
              lowerArithmetic(e, &step, operandsOf(step), length));
  return operandsOf(body.back());
}

/// Whether swapping the sides cannot change a bit of the result.
static bool isSymmetric(Operation *op) {
  Block &body = op->getRegion(0).front();
  Operation &step = body.front();
  return body.getNumArguments() == 2 && step.getNextNode() == &body.back() &&
         step.hasTrait<OpTrait::IsCommutative>() &&
         llvm::equal(step.getOperands(), body.getArguments()) &&
         llvm::equal(step.getResults(), body.back().getOperands());
}

static Value shuffleXor(Emitter &e, Value vector, unsigned laneMask) {
  Type i32 = e.getI32Type(), element = getElementTypeOrSelf(vector);
  unsigned bits = element.getIntOrFloatBitWidth() * lengthOf(vector);
  Type packed = e.getIntegerType(bits);
  Value words = bits < 32 ? e.resize(e.bitcast(vector, packed), i32)
                          : e.bitcast(vector, VectorType::get(bits / 32, i32));
  Values theirs;
  for (unsigned i = 0; i < lengthOf(words); ++i)
    theirs.push_back(
        e.call("shuffle_xor", i32, {e.at(words, i), e.i32(laneMask)}));
  return e.bitcast(bits < 32 ? e.resize(theirs.front(), packed)
                             : e.join(theirs),
                   vector.getType());
}

namespace {

/// The running totals of a fold, whose layout loses a bit with each step.
struct Totals {
  /// Returns the totals whose index has `bit` clear and those with it set, and
  /// drops it from the layout. `inAnyOrder` allows them to be swapped.
  std::pair<Values, Values> split(uint32_t bit, bool inAnyOrder);

  Emitter &e;
  Values values;
  Layout layout;
  uint32_t along;

private:
  void fetchFromWarps();
};

} // namespace

/// Moves the axis's lowest warp bits to registers.
void Totals::fetchFromWarps() {
  Layout fetched = layout;
  unsigned moved = 0;
  for (uint32_t bit : bitsOf(along)) {
    auto *basis = llvm::find(fetched.warps, bit);
    if (basis != fetched.warps.end() && moved++ < WarpBitsAtOnce)
      fetched.registers.push_back(std::exchange(*basis, 0));
  }
  for (Value &value : values)
    value = changeLayout(e, value, layout, fetched);
  layout = fetched;
}

std::pair<Values, Values> Totals::split(uint32_t bit, bool inAnyOrder) {
  Values low, high;
  if (auto *lane = llvm::find(layout.lanes, bit); lane != layout.lanes.end()) {
    unsigned laneMask = 1U << (lane - layout.lanes.begin());
    Value isLow = e.isZero(e.mask(e.thread(), laneMask));
    for (Value mine : values) {
      Value theirs = shuffleXor(e, mine, laneMask);
      low.push_back(inAnyOrder ? mine : e.select(isLow, mine, theirs));
      high.push_back(inAnyOrder ? theirs : e.select(isLow, theirs, mine));
    }
    *lane = 0;
    return {low, high};
  }
  if (llvm::is_contained(layout.warps, bit))
    fetchFromWarps();
  Layout whole = layout;
  llvm::erase(layout.registers, bit);
  for (Value value : values)
    for (auto [half, set] : {std::pair(&low, 0U), std::pair(&high, bit)})
      half->push_back(
          pickElements(e, value, whole, layout,
                       [&](uint32_t index) { return index | set; }));
  return {low, high};
}

template <typename Op>
static Totals startFold(Emitter &e, Op op) {
  Value first = op.getSources().front();
  return {e,
          llvm::map_to_vector(op.getSources(), [&](Value v) { return e[v]; }),
          e.layoutOf(first), axisBits(shapeOf(first.getType()), op.getAxis())};
}

void symtile::lower(Emitter &e, ReduceOp op) {
  Totals totals = startFold(e, op);
  // The cheapest first: registers, then lanes, then warps.
  SmallVector<uint32_t> order(llvm::reverse(totals.layout.registers));
  llvm::append_range(order, totals.layout.lanes);
  Layout::Bases warps = totals.layout.warps;
  llvm::sort(warps);
  llvm::append_range(order, warps);
  for (uint32_t bit : order)
    if (bit & totals.along) {
      auto [low, high] = totals.split(bit, isSymmetric(op));
      totals.values = combine(e, op, low, high);
    }
  for (auto [result, total] : llvm::zip(op.getResults(), totals.values))
    e.define(result, total);
}

/// Whether each of this thread's elements has `bit` in its index.
static Value hasBit(Emitter &e, const Layout &layout, uint32_t bit) {
  if (!(layout.registerBits() & bit))
    return e.isNonzero(e.threadIndex(layout, bit));
  SmallVector<bool> set;
  for (unsigned reg = 0; reg < layout.numRegisters(); ++reg)
    set.push_back(layout.elementOf(reg) & bit);
  return arith::ConstantOp::create(e, e.getBoolVectorAttr(set));
}

void symtile::lower(Emitter &e, ScanOp op) {
  Totals totals = startFold(e, op);
  const Layout layout = totals.layout;
  // Each step doubles the groups within which `prefixes` is complete.
  Values prefixes = totals.values;
  for (uint32_t bit : bitsOf(totals.along)) {
    auto [first, second] = totals.split(bit, /*inAnyOrder=*/false);
    Value isSecond = hasBit(e, layout, bit);
    if (op.getReverse()) {
      std::swap(first, second);
      isSecond = e.negate(isSecond);
    }
    totals.values = combine(e, op, first, second);

    // Bits fetched from warps but not yet combined are registers of the totals
    // and thread bits of the prefixes.
    Layout held = totals.layout;
    for (uint32_t fetched :
         bitsOf(held.registerBits() & ~layout.registerBits())) {
      Totals choice{e, first, held, totals.along};
      auto [low, high] = choice.split(fetched, /*inAnyOrder=*/false);
      for (auto [value, a, b] : llvm::zip(first, low, high))
        value = e.select(hasBit(e, layout, fetched), b, a);
      held = choice.layout;
    }
    for (Value &value : first)
      value = pickElements(e, value, held, layout,
                           [](uint32_t index) { return index; });
    Values extended = combine(e, op, first, prefixes);
    for (auto [prefix, longer] : llvm::zip(prefixes, extended))
      prefix = e.select(isSecond, longer, prefix);
  }
  e.mapping.map(op.getResults(), prefixes);
}
