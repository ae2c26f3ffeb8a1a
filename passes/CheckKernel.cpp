//===- CheckKernel.cpp - Refuses what later passes cannot compile ---------===//

#include "passes/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"

namespace symtile {
#define GEN_PASS_DEF_CHECKKERNEL
#include "passes/Passes.h.inc"
} // namespace symtile

using namespace mlir;
using namespace symtile;

/// A take brings its whole axis into one thread.
static constexpr int64_t MaxTakeSide = 1024;

static bool isNumber(Type type) {
  if (type.isSignlessInteger())
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                              type.getIntOrFloatBitWidth());
  return isa<Float16Type, BFloat16Type, Float32Type, Float64Type,
             Float8E4M3FNType, Float8E5M2Type, Float8E4M3FNUZType,
             Float8E5M2FNUZType>(type);
}

static LogicalResult checkType(Location loc, Type type) {
  if (auto pointer = dyn_cast<PointerType>(type))
    type = pointer.getElementType();
  if (auto tile = dyn_cast<RankedTensorType>(type)) {
    int64_t elements = 1;
    for (int64_t side : tile.getShape()) {
      if (side <= 0 || !llvm::isPowerOf2_64(side))
        return emitError(loc)
               << "the sides of " << tile << " must be powers of two";
      if (side > MaxTileElements / elements)
        return emitError(loc)
               << tile << " has more than " << MaxTileElements << " elements";
      elements *= side;
    }
    if (tile.getRank() == 0 || tile.getEncoding())
      return emitError(loc) << tile << " must have an axis, and no layout yet";
    type = tile.getElementType();
  }
  if (!isNumber(type))
    return emitError(loc) << "a kernel cannot hold a value of type " << type;
  return success();
}

static bool isKnown(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<IntegerAttr, FloatAttr, SplatElementsAttr>(constant.getValue());
  if (isa<arith::ScalingExtFOp, arith::ScalingTruncFOp, ConvertLayoutOp,
          ProxyOp, WatchdogOp, ExitOp, CommitOp, AwaitOp, FinishOp>(op))
    return false;
  return isa_and_nonnull<SymtileDialect, arith::ArithDialect>(
             op->getDialect()) ||
         isa<func::FuncOp, func::ReturnOp, scf::ForOp, scf::WhileOp, scf::IfOp,
             scf::YieldOp, scf::ConditionOp, math::ExpOp, math::Exp2Op,
             math::LogOp, math::Log2Op, math::SinOp, math::CosOp, math::ErfOp,
             math::TanhOp, math::SqrtOp, math::RsqrtOp, math::FloorOp,
             math::CeilOp, math::FmaOp, math::AbsFOp, math::AbsIOp>(op);
}

static LogicalResult checkOp(Operation *op) {
  if (isa<func::CallOp>(op))
    return op->emitError("this call cannot be inlined: it is recursive, or its "
                         "callee has no body");
  if (auto narrow = dyn_cast<arith::TruncFOp>(op);
      narrow && narrow.getRoundingmode())
    return op->emitError(
        "a kernel's truncf rounds to nearest, and takes no mode");
  if (auto take = dyn_cast<TakeOp>(op);
      take && shapeOf(take.getSource().getType())[take.getAxis()] > MaxTakeSide)
    return op->emitError() << "take works along a side of at most "
                           << MaxTakeSide
                           << "; select the element and reduce instead";
  if (!isKnown(op))
    return op->emitError() << "this " << op->getName()
                           << " is not supported in a kernel";
  for (Type type : op->getResultTypes())
    if (failed(checkType(op->getLoc(), type)))
      return failure();
  return success();
}

static LogicalResult checkSignature(func::FuncOp kernel) {
  if (!kernel.getBody().hasOneBlock() || kernel.getNumResults() != 0)
    return kernel.emitError("a kernel has one block and returns nothing");
  StringRef name = kernel.getName();
  if (name.empty() || llvm::isDigit(name.front()) ||
      !llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }))
    return kernel.emitError("a kernel's name must be a C identifier");
  if (name.starts_with("symtile_"))
    return kernel.emitError(
        "names that start with symtile_ belong to the device library");
  for (BlockArgument argument : kernel.getArguments()) {
    Type type = argument.getType();
    if (failed(checkType(argument.getLoc(), type)))
      return failure();
    if (!isa<PointerType, IntegerType, Float32Type, Float64Type>(type) ||
        type.isInteger(1))
      return emitError(argument.getLoc())
             << "a kernel cannot take an argument of type " << type;
  }
  return success();
}

namespace {
struct CheckKernel : symtile::impl::CheckKernelBase<CheckKernel> {
  void runOnOperation() override {
    auto check = [](Operation *op) { return WalkResult(checkOp(op)); };
    if (getOperation().walk(check).wasInterrupted() ||
        failed(checkSignature(getOperation())))
      signalPassFailure();
  }
};
} // namespace
