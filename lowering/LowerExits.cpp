//===- LowerExits.cpp - exit_if as a branch to a return -------------------===//

#include "dialect/Dialect.h"
#include "lowering/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace symtile {
#define GEN_PASS_DEF_LOWEREXITS
#include "lowering/Passes.h.inc"
} // namespace symtile

using namespace mlir;
using namespace symtile;

static LogicalResult lower(ExitOp exit) {
  if (!isa<LLVM::LLVMFuncOp>(exit->getParentOp()))
    return exit.emitOpError("is not directly in an llvm.func");
  Block *before = exit->getBlock();
  Block *after = before->splitBlock(exit);
  OpBuilder builder(exit);
  Block *leave = builder.createBlock(before->getParent());
  LLVM::ReturnOp::create(builder, exit.getLoc(), ValueRange());
  builder.setInsertionPointToEnd(before);
  LLVM::CondBrOp::create(builder, exit.getLoc(), exit.getCondition(), leave,
                         ValueRange(), after, ValueRange(),
                         std::pair<uint32_t, uint32_t>(1, 1 << 20));
  exit.erase();
  return success();
}

namespace {
struct LowerExits : symtile::impl::LowerExitsBase<LowerExits> {
  void runOnOperation() override {
    SmallVector<ExitOp> exits;
    getOperation().walk([&](ExitOp exit) { exits.push_back(exit); });
    // From the end, so that each split moves only the ops up to the last one.
    for (ExitOp exit : llvm::reverse(exits))
      if (failed(lower(exit)))
        return signalPassFailure();
  }
};
} // namespace
