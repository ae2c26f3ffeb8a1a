//===- Flow.cpp - How values pass through control flow --------------------===//

#include "passes/Flow.h"

using namespace mlir;
using namespace symtile;

SmallVector<Flow> symtile::flowsOf(Operation *op) {
  SmallVector<Flow> flows;
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    Operation *yield = loop.getBody()->getTerminator();
    for (auto [i, init] : llvm::enumerate(loop.getInitArgsMutable()))
      flows.push_back({{&init, &yield->getOpOperand(i)},
                       {loop.getRegionIterArg(i), loop.getResult(i)}});
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    for (auto [i, init] : llvm::enumerate(loop.getInitsMutable()))
      flows.push_back({{&init, &loop.getYieldOp()->getOpOperand(i)},
                       {loop.getBeforeArguments()[i]}});
    for (auto [i, passed] :
         llvm::enumerate(loop.getConditionOp().getArgsMutable()))
      flows.push_back(
          {{&passed}, {loop.getAfterArguments()[i], loop.getResult(i)}});
  } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
    for (auto [i, result] : llvm::enumerate(branch.getResults()))
      flows.push_back({{&branch.thenYield()->getOpOperand(i),
                        &branch.elseYield()->getOpOperand(i)},
                       {result}});
  }
  return flows;
}
