//===- Instructions.cpp - Matrix instructions and their lanes -------------===//
//
// AMD's instructions leave a lane with a piece of a column. They are given
// their operands the other way round, so that it holds a piece of a row.
//
//===----------------------------------------------------------------------===//

#include "lowering/matrix/Instructions.h"

#include "dialect/Buffer.h"

using namespace mlir;
using namespace symtile;
using enum MatrixUnit;

/// The waves that issue one wgmma.
static constexpr unsigned GroupWaves = 4;

namespace {
enum class Kind { Half, Int8, Fp8, Fp8Fnuz, Tf32, F32, Other };

struct Row {
  Cores cores;
  Kind kind;
  MatrixUnit unit;
  unsigned depth;
};
} // namespace

/// The better ones come first.
static constexpr Row Table[] = {
    {Cores::Cdna2, Kind::Half, Mfma, 16},
    {Cores::Cdna2, Kind::Int8, Mfma, 16},
    {Cores::Cdna2, Kind::F32, Mfma, 4},
    {Cores::Cdna3, Kind::Half, Mfma, 16},
    {Cores::Cdna3, Kind::Int8, Mfma, 32},
    {Cores::Cdna3, Kind::Fp8Fnuz, Mfma, 32},
    {Cores::Cdna3, Kind::Tf32, Mfma, 8},
    {Cores::Cdna3, Kind::F32, Mfma, 4},
    {Cores::Cdna4, Kind::Half, Mfma, 32},
    {Cores::Cdna4, Kind::Half, Mfma, 16},
    {Cores::Cdna4, Kind::Int8, Mfma, 64},
    {Cores::Cdna4, Kind::Int8, Mfma, 32},
    {Cores::Cdna4, Kind::Fp8, Mfma, 128},
    {Cores::Cdna4, Kind::Fp8, Mfma, 32},
    {Cores::Cdna4, Kind::F32, Mfma, 4},
    {Cores::Rdna3, Kind::Half, Wmma11, 16},
    {Cores::Rdna3, Kind::Int8, Wmma11, 16},
    {Cores::Rdna4, Kind::Half, Wmma12, 16},
    {Cores::Rdna4, Kind::Int8, Wmma12, 16},
    {Cores::Rdna4, Kind::Fp8, Wmma12, 16},
    {Cores::Hopper, Kind::Half, Wgmma, 16},
    {Cores::Hopper, Kind::Half, Mma, 16},
    {Cores::Hopper, Kind::Int8, Wgmma, 32},
    {Cores::Hopper, Kind::Int8, Mma, 32},
    {Cores::Hopper, Kind::Fp8, Wgmma, 32},
    {Cores::Hopper, Kind::Tf32, Wgmma, 8},
    {Cores::Hopper, Kind::Tf32, Mma, 8},
};

static Kind kindOf(Type element) {
  if (isa<Float8E4M3FNType, Float8E5M2Type>(element))
    return Kind::Fp8;
  if (element.isFloat(8))
    return Kind::Fp8Fnuz;
  if (element.isFloat(16))
    return Kind::Half;
  if (element.isInteger(8))
    return Kind::Int8;
  return element.isF32() ? Kind::F32 : Kind::Other;
}

Instruction Instruction::of(MultiplyOp op) {
  auto elementOf = [](Type type) {
    auto buffer = dyn_cast<BufferType>(type);
    return buffer ? buffer.getElementType() : getElementTypeOrSelf(type);
  };
  return {op.getUnit(), op.getDepth(), elementOf(op.getLhs().getType()),
          elementOf(op.getRhs().getType())};
}

Instruction Instruction::choose(Cores cores, DotOp dot, BlockShape block) {
  Type lhs = getElementTypeOrSelf(dot.getLhs());
  Type rhs = getElementTypeOrSelf(dot.getRhs());
  ArrayRef<int64_t> shape = dot.getType().getShape();
  auto fits = [&](Instruction each) {
    bool isGroup = each.unit == Wgmma;
    // Hopper sums FP8 products with about 14 bits.
    if (isGroup &&
        (block.warps < GroupWaves || (each.lhs.isFloat(8) && !dot.getFast())))
      return false;
    return shape[0] >= each.rows() * (isGroup ? GroupWaves : 1) &&
           shape[1] >= each.columns() &&
           dot.getLhs().getType().getDimSize(1) >= each.depth;
  };

  SmallVector<std::tuple<Kind, Type, Type>> ways;
  if (lhs.isF32() && dot.getFast())
    ways.emplace_back(Kind::Tf32, lhs, rhs);
  if (kindOf(lhs) == kindOf(rhs))
    ways.emplace_back(kindOf(lhs), lhs, rhs);
  // Every FP8 value is a normal bf16, and gfx90a flushes subnormal f16.
  if (Type wider = BFloat16Type::get(dot.getContext()); lhs.isFloat(8))
    ways.emplace_back(Kind::Half, wider, wider);
  for (auto [kind, a, b] : ways)
    for (const Row &row : Table)
      if (row.cores == cores && row.kind == kind &&
          fits({row.unit, row.depth, a, b}))
        return {row.unit, row.depth, a, b};
  Type sum = dot.getType().getElementType();
  return {Fma, 1, sum, sum};
}

unsigned Instruction::columns() const {
  return unit == Mma || unit == Wgmma ? 8 : 16;
}

/// The steps through `count` neighbouring columns.
static SmallVector<int, 6> neighbours(int count) {
  SmallVector<int, 6> steps;
  for (int step = 1; step < count; step *= 2)
    steps.push_back(-step);
  return steps;
}

LaneMap Instruction::operandMap(unsigned side) const {
  auto k = static_cast<int>(depth);
  if (unit == Mfma)
    return {neighbours(k / 4), {1, 2, 4, 8, -k / 4, -k / 2}};
  if (unit == Wmma11)
    return {neighbours(k), {1, 2, 4, 8, 0}};
  if (unit == Wmma12)
    return {neighbours(k / 2), {1, 2, 4, 8, -k / 2}};
  LaneMap map{neighbours(k / 8), {-k / 8, -k / 4, 1, 2, 4}};
  if (side == 0)
    map.registers.push_back(8);
  map.registers.push_back(-k / 2);
  return map;
}

LaneMap Instruction::sumMap() const {
  if (unit == Mfma)
    return {{-1, -2}, {1, 2, 4, 8, -4, -8}};
  if (unit == Wmma11)
    return {{-2, -4, -8}, {1, 2, 4, 8, -1}};
  if (unit == Wmma12)
    return {{-1, -2, -4}, {1, 2, 4, 8, -8}};
  if (unit == Fma)
    return {};
  return {{-1, 8}, {-2, -4, 1, 2, 4}};
}

/// A thread holds a small block, so that each element it reads serves several.
static Layout fmaLayout(ArrayRef<int64_t> shape, BlockShape block) {
  SmallVector<uint32_t> rows = bitsOf(axisBits(shape, 0));
  SmallVector<uint32_t> columns = bitsOf(axisBits(shape, 1));
  size_t held = llvm::Log2_64(
      std::max<int64_t>(1, shape[0] * shape[1] / block.threads()));
  size_t wide = block.waveSize == 1 ? 5 : 2;
  wide = std::min({std::max(wide, held - std::min(held, rows.size())), held,
                   columns.size()});
  SmallVector<uint32_t> order(ArrayRef(columns).take_front(wide));
  llvm::append_range(order, ArrayRef(rows).take_front(held - wide));
  llvm::append_range(order, ArrayRef(columns).drop_front(wide));
  llvm::append_range(order, ArrayRef(rows).drop_front(held - wide));
  return Layout::inOrder(order, 1U << held, block);
}

Layout Instruction::sumLayout(ArrayRef<int64_t> shape, BlockShape block,
                              bool wholeRows) const {
  if (unit == Fma)
    return fmaLayout(shape, block);
  auto index = [&](int step) -> uint32_t {
    return step < 0 ? -step : step * shape[1];
  };
  LaneMap map = sumMap();
  Layout layout{llvm::map_to_vector<8>(map.registers, index),
                llvm::map_to_vector<8>(map.lanes, index),
                {}};
  SmallVector<uint32_t> down = bitsOf((shape[0] - rows()) * shape[1]);
  SmallVector<uint32_t> across = bitsOf(shape[1] - columns());
  while (layout.warps.size() < llvm::Log2_32(block.warps)) {
    // A square share needs the fewest reads.
    bool splitsRows = wholeRows || unit == Wgmma ||
                      rows() << down.size() >= columns() << across.size();
    if (!down.empty() && (splitsRows || across.empty())) {
      layout.warps.push_back(down.front());
      down.erase(down.begin());
    } else {
      layout.warps.push_back(across.empty() ? 0 : across.pop_back_val());
    }
  }
  layout.registers.append(across);
  layout.registers.append(down);
  return layout;
}

static SmallVector<uint32_t> columnSteps(ArrayRef<int> steps) {
  SmallVector<uint32_t> found;
  for (int step : steps)
    if (step < 0)
      found.push_back(-step);
  return found;
}

SmallVector<uint32_t>
Instruction::orderWithLanes(unsigned k, ArrayRef<uint32_t> lanes) const {
  SmallVector<uint32_t> own = columnSteps(operandMap(0).lanes),
                        order = ownOrder(k);
  if (unit == Wgmma || lanes.size() != own.size() ||
      llvm::any_of(lanes, [&](uint32_t bit) { return bit >= k; }))
    return order;
  llvm::erase_if(order,
                 [&](uint32_t bit) { return llvm::is_contained(lanes, bit); });
  for (auto [from, to] : llvm::zip(own, lanes))
    order.insert(order.begin() + llvm::Log2_32(from), to);
  return order;
}

SmallVector<uint32_t> Instruction::chainedOrder(unsigned k) const {
  return orderWithLanes(k, columnSteps(sumMap().lanes));
}

SmallVector<uint32_t> Instruction::wideOrder(unsigned k) const {
  SmallVector<uint32_t> lanes = columnSteps(operandMap(0).lanes);
  // Eight lanes of an mma span two rows, whose swizzles differ by one vector.
  unsigned widest = (unit == Mma ? 2 : 1) * VectorBytes / elementBytes();
  while (!lanes.empty() && lanes.front() > widest)
    for (uint32_t &bit : lanes)
      bit /= 2;
  while (!lanes.empty() && lanes.front() < widest && lanes.back() * 2 < k)
    for (uint32_t &bit : lanes)
      bit *= 2;
  return orderWithLanes(k, lanes);
}

Layout Instruction::operandLayout(unsigned side, ArrayRef<int64_t> shape,
                                  unsigned axis, ArrayRef<uint32_t> order,
                                  ArrayRef<int64_t> sumShape,
                                  const Layout &sum) const {
  uint32_t along = axisBits(shape, axis), across = axisBits(shape, 1 - axis);
  auto fromSum = [&](uint32_t index) {
    return spreadBits(packBits(index, axisBits(sumShape, side)), across);
  };
  auto index = [&](int step) {
    return step < 0 ? spreadBits(order[llvm::Log2_32(-step)], along)
                    : spreadBits(step, across);
  };
  Layout layout = sum.relabel(fromSum);
  layout.registers.erase(layout.registers.begin(),
                         layout.registers.begin() + sumMap().registers.size());
  llvm::erase(layout.registers, 0U);
  if (unit != Fma) {
    LaneMap map = operandMap(side);
    layout.lanes = llvm::map_to_vector<8>(map.lanes, index);
    auto own = llvm::map_range(map.registers, index);
    layout.registers.insert(layout.registers.begin(), own.begin(), own.end());
  }
  for (uint32_t bit : order.drop_front(llvm::Log2_32(depth)))
    layout.registers.push_back(spreadBits(bit, along));
  return layout;
}
