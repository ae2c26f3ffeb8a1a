//===- RunAhead.cpp - Runs a slice of a loop before its time --------------===//

#include "passes/RunAhead.h"

using namespace mlir;
using namespace symtile;

RunAhead::RunAhead(scf::ForOp loop, const Slice &slice, TypeRange outputs)
    : loop(loop), variables(slice.variables.getArrayRef()), outputs(outputs) {
  for (Operation &op : *loop.getBody())
    if (slice.ops.contains(&op))
      ops.push_back(&op);
}

RunAhead::Values RunAhead::initialState(ImplicitLocOpBuilder &b) const {
  Values state{loop.getLowerBound()};
  for (BlockArgument variable : variables)
    state.push_back(loop.getTiedLoopInit(variable)->get());
  for (Type type : outputs)
    state.push_back(arith::ConstantOp::create(b, b.getZeroAttr(type)));
  return state;
}

Value RunAhead::hasMore(ImplicitLocOpBuilder &b, ValueRange state) const {
  return arith::CmpIOp::create(b,
                               loop.getUnsignedCmp()
                                   ? arith::CmpIPredicate::ult
                                   : arith::CmpIPredicate::slt,
                               state.front(), loop.getUpperBound());
}

RunAhead::Values RunAhead::step(ImplicitLocOpBuilder &b, ValueRange state,
                                Finish finish) const {
  auto branch = scf::IfOp::create(b, state.getTypes(), hasMore(b, state),
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, state);

  b.setInsertionPointToStart(branch.thenBlock());
  IRMapping copies;
  copies.map(loop.getInductionVar(), state.front());
  copies.map(variables, state.drop_front());
  for (Operation *op : ops)
    b.clone(*op, copies);
  Values produced = finish(b, copies);
  Values next{arith::AddIOp::create(b, state.front(), loop.getStep())};
  for (BlockArgument variable : variables)
    next.push_back(
        copies.lookupOrDefault(loop.getTiedLoopYieldedValue(variable)->get()));
  next.append(produced);
  scf::YieldOp::create(b, next);
  return branch.getResults();
}
