//===- LayoutPlan.cpp - Decides the layouts of a kernel's tiles -----------===//

#include "passes/LayoutPlan.h"

#include "dialect/Buffer.h"

using namespace mlir;
using namespace symtile;

static int64_t elementsOf(Type type) {
  return ShapedType::getNumElements(shapeOf(type));
}

/// Whether operands and results of `op` have one layout.
static bool keepsLayout(Operation *op) {
  return op->hasTrait<OpTrait::Elementwise>() || isa<ReshapeOp, HintOp>(op);
}

bool symtile::isRepeatable(Operation *op) {
  if (auto take = dyn_cast<TakeOp>(op))
    return isTile(take.getType());
  return keepsLayout(op) ||
         isa<arith::ConstantOp, ArangeOp, SplatOp, BroadcastOp, PermuteOp>(op);
}

Layout symtile::operandLayout(Operation *op, const Layout &result) {
  if (auto broadcast = dyn_cast<BroadcastOp>(op))
    return result.project(sourceBits(broadcast));
  if (auto permute = dyn_cast<PermuteOp>(op))
    return result.relabel(
        [&](uint32_t index) { return sourceIndex(permute, index); });
  if (auto take = dyn_cast<TakeOp>(op))
    return result.extend(
        axisBits(shapeOf(take.getSource().getType()), take.getAxis()));
  return result;
}

static Type typeOf(const Site &site) {
  return site.tiles.inputs.front()->get().getType();
}

LayoutPlan::LayoutPlan(func::FuncOp kernel, BlockShape block)
    : kernel(kernel), block(block), contiguity(kernel) {
  findSites();
  coalesceAccesses();
  // The second round carries what the first learnt round loops.
  for (int round = 0; round < 2; ++round) {
    flowForward(/*guess=*/false);
    for (const Site &site : llvm::reverse(all))
      flowBackward(site);
  }
  flowForward(/*guess=*/true);
  flowForward(/*guess=*/false);
}

std::optional<Layout> LayoutPlan::natural(Value value) const {
  auto found = naturals.find(value);
  return found == naturals.end() ? std::nullopt : std::optional(found->second);
}

Layout LayoutPlan::madeIn(Value value, const Layout &wanted) const {
  // A thread holds a whole row for each element that it takes, so many copies
  // of those cost more than a conversion.
  constexpr unsigned MostHeld = 256;
  if (auto take = value.getDefiningOp<TakeOp>();
      take && operandLayout(take, wanted).numRegisters() > MostHeld)
    return blocked(value.getType(), shapeOf(value.getType()).size() - 1);
  return natural(value).value_or(wanted);
}

void LayoutPlan::findSites() {
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<scf::SCFDialect>(op->getDialect())) {
      for (const Flow &flow : flowsOf(op))
        if (isTile(flow.outputs.front().getType()))
          all.push_back({flow, op, std::nullopt});
      return;
    }
    if (isRepeatable(op))
      return;
    if (auto multiply = dyn_cast<MultiplyOp>(op))
      return addSites(multiply);
    Site site{{}, op, std::nullopt};
    for (OpOperand &operand : op->getOpOperands())
      if (isTile(operand.get().getType()))
        site.tiles.inputs.push_back(&operand);
    for (Value result : op->getResults())
      if (isTile(result.getType()))
        site.tiles.outputs.push_back(result);
    if (!site.tiles.inputs.empty())
      all.push_back(site);
  });
  for (auto [index, site] : llvm::enumerate(all))
    for (Value output : site.tiles.outputs)
      siteOf[output] = index;
}

void LayoutPlan::addSites(MultiplyOp op) {
  if (LayoutAttr layout = op.getLhsLayoutAttr()) {
    all.push_back({{{&op.getLhsMutable()}, {}}, op, std::nullopt});
    decide(all.back(), Layout::of(layout));
  }
  all.push_back(
      {{{&op.getAddendMutable()}, {op.getResult()}}, op, std::nullopt});
  decide(all.back(), Layout::of(op.getSumLayout()));
}

/// For a matrix that is read along `axis` and written along the other: each
/// thread holds a small block, so that both take vectors.
static Layout transposing(RankedTensorType tile, unsigned axis, unsigned vector,
                          BlockShape block) {
  unsigned size = tile.getElementTypeBitWidth() / 8;
  unsigned held = std::max<int64_t>(1, tile.getNumElements() / block.threads());
  vector = std::min(vector, held);
  while (held / vector * size < 4 && vector * size > 4)
    vector /= 2;
  unsigned across = std::min(held / vector, VectorBytes / size);

  SmallVector<uint32_t> order;
  SmallVector<uint32_t> bits[] = {bitsOf(axisBits(tile.getShape(), axis)),
                                  bitsOf(axisBits(tile.getShape(), 1 - axis))};
  auto takeUpTo = [&](unsigned side, unsigned elements) {
    for (uint32_t bit :
         ArrayRef(bits[side]).take_front(llvm::Log2_32(elements)))
      if (!llvm::is_contained(order, bit))
        order.push_back(bit);
  };
  takeUpTo(0, vector);
  takeUpTo(1, across);
  unsigned first = 1U << order.size();
  takeUpTo(0, vector * BankBytes / VectorBytes);
  takeUpTo(1, BankBytes / size);
  takeUpTo(0, MaxTileElements);
  takeUpTo(1, MaxTileElements);
  return Layout::inOrder(order, first, block);
}

/// The layout of an access that feeds a multiply, if that settles it.
std::optional<Layout> LayoutPlan::operandAccess(AccessOpInterface access,
                                                unsigned axis) const {
  auto tile = cast<RankedTensorType>(access.getOffsets().getType())
                  .clone(access.getBase().getType().getElementType());
  if (auto copy = dyn_cast<CopyOp>(*access)) {
    BufferType buffer = copy.getBuffer().getType();
    if (buffer.getPadding())
      return inPlaceOrder(buffer, block);
    axis = buffer.getInner();
    SmallVector<uint32_t> order = bitsOf(axisBits(tile.getShape(), axis));
    order.append(bitsOf(axisBits(tile.getShape(), 1 - axis)));
    return Layout::inOrder(order, contiguity.vectorWidth(access, axis), block);
  }
  auto isTransposed = access->getAttrOfType<BoolAttr>(OperandAttr);
  if (!isTransposed || !isTransposed.getValue() || block.waveSize == 1)
    return std::nullopt;
  return transposing(tile, axis, contiguity.vectorWidth(access, axis), block);
}

/// Tiles of one shape share the widest vector that any of them can use, so that
/// accesses of different element types still agree.
Layout LayoutPlan::blocked(Type tile, unsigned axis, unsigned atLeast) const {
  int64_t vector = elementsOf(tile) / block.threads();
  if (block.waveSize > 1)
    vector = std::min<int64_t>(vector, widest.lookup({shapeOf(tile), axis}));
  return Layout::blocked(shapeOf(tile), axis,
                         std::max<int64_t>(vector, atLeast), block);
}

void LayoutPlan::coalesceAccesses() {
  SmallVector<std::pair<Site *, unsigned>> contiguous;
  for (Site &site : all) {
    if (isa<TakeOp>(site.op))
      decide(site, operandLayout(site.op, Layout::scalar(block)));
    auto access = dyn_cast<AccessOpInterface>(site.op);
    if (!access)
      continue;
    Facts facts = contiguity.of(access.getOffsets());
    unsigned axis = facts.size() - 1;
    bool needsPairs = wordBytesOf(access) == 16;
    if (!needsPairs) {
      for (unsigned other = axis; other-- > 0;)
        if (facts[other].contiguity > facts[axis].contiguity)
          axis = other;
      if (std::optional<Layout> layout = operandAccess(access, axis)) {
        decide(site, *layout);
        continue;
      }
      // A small tile takes a few instructions in any layout, unless they are
      // of a kind that a thread cannot overlap.
      bool overlaps = isa<LoadOp, StoreOp, ProxyOp>(site.op);
      if (overlaps && (facts[axis].contiguity == 1 ||
                       elementsOf(typeOf(site)) <= block.threads()))
        continue;
    }
    unsigned &width = widest[{shapeOf(typeOf(site)), axis}];
    width = std::max(width, contiguity.vectorWidth(access, axis));
    contiguous.emplace_back(&site, axis);
  }
  for (auto [site, axis] : contiguous)
    decide(*site,
           blocked(typeOf(*site), axis, wordBytesOf(site->op) == 16 ? 2 : 1));
}

void LayoutPlan::decide(Site &site, const Layout &layout) {
  site.layout = layout;
  Layout output = layout;
  if (auto reduce = dyn_cast<ReduceOp>(site.op))
    output = layout.project(~axisBits(shapeOf(typeOf(site)), reduce.getAxis()));
  for (Value value : site.tiles.outputs)
    naturals[value] = output;
}

/// Gives `site` the natural layout of an input, if one has any.
bool LayoutPlan::follow(Site &site) {
  // A variable's last input is the one made on every iteration.
  for (OpOperand *input : llvm::reverse(site.tiles.inputs))
    if (std::optional<Layout> layout = natural(input->get())) {
      decide(site, *layout);
      return true;
    }
  return false;
}

Layout LayoutPlan::guessFor(const Site &site) const {
  for (OpOperand *input : site.tiles.inputs)
    if (auto found = suggestions.find(input->get()); found != suggestions.end())
      return found->second;
  return blocked(typeOf(site), shapeOf(typeOf(site)).size() - 1);
}

/// Spreads the repeats over threads that held copies, then over registers.
static Layout broadcastLayout(BroadcastOp op, const Layout &source) {
  uint32_t added = (elementsOf(op.getType()) - 1) & ~sourceBits(op);
  Layout layout = source.extend(added);
  SmallVector<uint32_t> bits = bitsOf(added);
  auto *next = bits.begin();
  for (uint32_t &basis : llvm::concat<uint32_t>(layout.lanes, layout.warps))
    if (basis == 0 && next != bits.end()) {
      basis = *next++;
      llvm::erase(layout.registers, basis);
    }
  return layout;
}

void LayoutPlan::flowThrough(Operation *op) {
  if (auto broadcast = dyn_cast<BroadcastOp>(op)) {
    for (auto *layouts : {&suggestions, &naturals})
      if (layouts->contains(broadcast.getSource())) {
        Layout layout =
            broadcastLayout(broadcast, layouts->at(broadcast.getSource()));
        suggestions[broadcast] = layout;
      }
    return;
  }
  if (auto permute = dyn_cast<PermuteOp>(op)) {
    for (auto *layouts : {&suggestions, &naturals})
      if (layouts->contains(permute.getSource())) {
        Layout layout =
            layouts->at(permute.getSource()).relabel([&](uint32_t index) {
              return resultIndex(permute, index);
            });
        (*layouts)[permute] = layout;
      }
    return;
  }
  if (!keepsLayout(op))
    return;
  for (auto *layouts : {&suggestions, &naturals}) {
    // Of the operands' layouts, the one with the least to do in each thread.
    std::optional<Layout> best;
    for (Value operand : op->getOperands())
      if (auto found = layouts->find(operand); found != layouts->end())
        if (!best || found->second.numRegisters() < best->numRegisters())
          best = found->second;
    if (best)
      for (Value result : op->getResults())
        (*layouts)[result] = *best;
  }
}

/// Visits sites and the ops between them in program order.
void LayoutPlan::flowForward(bool guess) {
  auto settle = [&](Site &site, bool last) {
    if (site.layout || follow(site) || !(guess && last))
      return;
    decide(site, guessFor(site));
    flowBackward(site);
  };
  llvm::DenseMap<Operation *, SmallVector<Site *>> sitesAt;
  for (Site &site : all)
    sitesAt[site.op].push_back(&site);
  kernel.walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isAfterAllRegions())
      flowThrough(op);
    for (Site *site : sitesAt.lookup(op))
      settle(*site, stage.isAfterAllRegions());
  });
}

/// Offers the layout of `site` to the undecided sites that feed it.
void LayoutPlan::flowBackward(const Site &site) {
  if (!site.layout)
    return;
  SmallVector<std::pair<Value, Layout>> pending;
  for (OpOperand *input : site.tiles.inputs)
    pending.emplace_back(input->get(), *site.layout);
  while (!pending.empty()) {
    auto [value, layout] = pending.pop_back_val();
    if (!isTile(value.getType()) || !demanded.insert(value).second)
      continue;
    auto found = siteOf.find(value);
    if (found == siteOf.end()) {
      Operation *op = value.getDefiningOp();
      Layout wanted = operandLayout(op, madeIn(value, layout));
      for (Value operand : op->getOperands())
        pending.emplace_back(operand, wanted);
      continue;
    }
    Site &source = all[found->second];
    // These are better done once, spread over all threads, and then converted.
    if (source.layout || isa<ReduceOp, ScanOp>(source.op))
      continue;
    decide(source, layout);
    for (OpOperand *input : source.tiles.inputs)
      pending.emplace_back(input->get(), layout);
  }
}
