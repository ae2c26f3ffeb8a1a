//===- AssignLayouts.cpp - Puts a layout on every tile --------------------===//

#include "passes/LayoutPlan.h"

namespace symtile {
#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "passes/Passes.h.inc"
} // namespace symtile

using namespace mlir;
using namespace symtile;

namespace {

/// Rewrites a kernel to follow a plan.
class Rewriter {
public:
  explicit Rewriter(const LayoutPlan &plan) : plan(plan) {}
  void run(func::FuncOp kernel);

private:
  Value inLayout(Value value, const Layout &layout);
  Value repeat(OpResult result, const Layout &layout);

  const LayoutPlan &plan;
  llvm::DenseMap<std::pair<Value, Attribute>, Value> made;
};

struct AssignLayouts : symtile::impl::AssignLayoutsBase<AssignLayouts> {
  using AssignLayoutsBase::AssignLayoutsBase;
  void runOnOperation() override;
};

} // namespace

static RankedTensorType withLayout(Type type, const Layout &layout) {
  return cast<RankedTensorType>(type).cloneWithEncoding(
      layout.toAttr(type.getContext()));
}

Value Rewriter::inLayout(Value value, const Layout &layout) {
  if (!isTile(value.getType()))
    return value;
  RankedTensorType type = withLayout(value.getType(), layout);
  if (type == value.getType())
    return value;
  if (Value earlier = made.lookup({value, type.getEncoding()}))
    return earlier;
  Layout cheapest = plan.madeIn(value, layout);
  if (cheapest == layout)
    return repeat(cast<OpResult>(value), layout);

  // Straight after the definition, which is outside as many loops as can be.
  Value source = inLayout(value, cheapest);
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(source);
  Value converted =
      ConvertLayoutOp::create(builder, value.getLoc(), type, source);
  made[{value, type.getEncoding()}] = converted;
  return converted;
}

Value Rewriter::repeat(OpResult result, const Layout &layout) {
  Operation *op = result.getOwner();
  Operation *copy = OpBuilder(op).clone(*op);
  Layout wanted = operandLayout(op, layout);
  for (OpOperand &operand : copy->getOpOperands())
    operand.set(inLayout(operand.get(), wanted));
  for (auto [before, after] : llvm::zip(op->getResults(), copy->getResults())) {
    RankedTensorType type = withLayout(before.getType(), layout);
    after.setType(type);
    made[{before, type.getEncoding()}] = after;
  }
  if (auto constant = dyn_cast<arith::ConstantOp>(copy))
    constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue())
                              .reshape(cast<ShapedType>(constant.getType())));
  return copy->getResult(result.getResultNumber());
}

void Rewriter::run(func::FuncOp kernel) {
  SmallVector<Operation *> originals;
  kernel.walk([&](Operation *op) {
    if (isRepeatable(op) && isTile(op->getResult(0).getType()))
      originals.push_back(op);
  });
  for (const Site &site : plan.sites())
    for (Value output : site.tiles.outputs)
      output.setType(
          withLayout(output.getType(), plan.natural(output).value()));
  for (const Site &site : plan.sites())
    for (OpOperand *input : site.tiles.inputs)
      input->set(inLayout(input->get(), site.layout.value()));
  for (Operation *op : llvm::reverse(originals))
    op->erase();
}

void AssignLayouts::runOnOperation() {
  func::FuncOp kernel = getOperation();
  if (waveSize == 1)
    chooseCpuThreads(kernel);
  FailureOr<BlockShape> block = blockShapeOf(kernel, waveSize);
  if (failed(block))
    return signalPassFailure();
  LayoutPlan plan(kernel, *block);
  Rewriter(plan).run(kernel);
  if (failed(verifyLayouts(kernel, *block)))
    signalPassFailure();
}
