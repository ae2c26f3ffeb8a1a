//===- RunAhead.cpp - Runs a slice of a loop before its time --------------===//

#include "passes/RunAhead.h"

using namespace mlir;
using namespace symtile;
using Values = RunAhead::Values;

RunAhead::RunAhead(ImplicitLocOpBuilder &b, scf::ForOp loop, const Slice &slice,
                   TypeRange outputs)
    : b(b), loop(loop), variables(slice.variables.getArrayRef()),
      outputs(outputs) {
  for (Operation &op : *loop.getBody())
    if (slice.ops.contains(&op))
      ops.push_back(&op);
}

Values RunAhead::start() {
  Values counted{loop.getLowerBound()};
  for (BlockArgument variable : variables)
    counted.push_back(loop.getTiedLoopInit(variable)->get());
  for (Type type : outputs)
    counted.push_back(arith::ConstantOp::create(b, b.getZeroAttr(type)));
  return counted;
}

Value RunAhead::isBelow(Value counter, Value bound) {
  using enum arith::CmpIPredicate;
  return arith::CmpIOp::create(b, loop.getUnsignedCmp() ? ult : slt, counter,
                               bound);
}

IRMapping RunAhead::bind(Value counter, ValueRange state) {
  IRMapping copies;
  copies.map(loop.getInductionVar(), counter);
  copies.map(variables, state);
  return copies;
}

Values RunAhead::nextVariables(IRMapping &copies) {
  return llvm::map_to_vector(variables, [&](BlockArgument variable) {
    return copies.lookupOrDefault(
        loop.getTiedLoopYieldedValue(variable)->get());
  });
}

Values RunAhead::runIf(Value condition, Value counter, ValueRange state,
                       ValueRange kept,
                       function_ref<Values(IRMapping &)> results) {
  OpBuilder::InsertionGuard guard(b);
  auto run = [&](OpBuilder &, Location) {
    IRMapping copies = bind(counter, state);
    for (Operation *op : ops)
      b.clone(*op, copies);
    scf::YieldOp::create(b, results(copies));
  };
  auto skip = [&](OpBuilder &, Location) { scf::YieldOp::create(b, kept); };
  return scf::IfOp::create(b, condition, run, skip).getResults();
}

Values RunAhead::stepBefore(ValueRange counted, Finish finish) {
  Value counter = counted.front();
  return runIf(isBelow(counter, loop.getUpperBound()), counter,
               counted.drop_front(), counted, [&](IRMapping &copies) {
                 Values next{arith::AddIOp::create(b, counter, loop.getStep())};
                 next.append(nextVariables(copies));
                 next.append(finish(copies));
                 return next;
               });
}

Values RunAhead::keepLead(ValueRange counted) {
  Value first = loop.getLowerBound(), end = loop.getUpperBound();
  lead = arith::SubIOp::create(b, counted.front(), first);
  // The end less the lead, but never below the start, where that could wrap.
  Value reached = arith::SelectOp::create(b, isBelow(counted.front(), end),
                                          counted.front(), end);
  limit =
      arith::AddIOp::create(b, first, arith::SubIOp::create(b, end, reached));
  return counted.drop_front();
}

Value RunAhead::hasMore() { return isBelow(loop.getInductionVar(), limit); }

Values RunAhead::step(ValueRange state, Finish finish) {
  Value counter = arith::AddIOp::create(b, loop.getInductionVar(), lead);
  // Variables that move on unconditionally can be merged with the counter.
  IRMapping always = bind(counter, state);
  auto isKnown = [&](Value value) {
    return always.contains(value) || loop.isDefinedOutsideOfLoop(value);
  };
  for (Operation *op : ops)
    if (isPure(op) && !op->getNumRegions() &&
        llvm::all_of(op->getOperands(), isKnown))
      b.clone(*op, always);
  Values next = runIf(hasMore(), counter, state, state, [&](IRMapping &copies) {
    Values results = nextVariables(copies);
    results.append(finish(copies));
    return results;
  });
  for (auto [variable, value] : llvm::zip(variables, next))
    if (Value update = loop.getTiedLoopYieldedValue(variable)->get();
        isKnown(update))
      value = always.lookupOrDefault(update);
  return next;
}

Values NewVariables::add(ValueRange initial) {
  llvm::append_range(inits, initial);
  return llvm::map_to_vector(initial, [&](Value value) -> Value {
    return loop.getBody()->addArgument(value.getType(), loop.getLoc());
  });
}

scf::ForOp NewVariables::finish() {
  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  Values all = loop.getInitArgs();
  all.append(inits);
  auto rebuilt =
      scf::ForOp::create(b, loop.getLowerBound(), loop.getUpperBound(),
                         loop.getStep(), all, nullptr, loop.getUnsignedCmp());
  rebuilt.getRegion().takeBody(loop.getRegion());
  Operation *yield = rebuilt.getBody()->getTerminator();
  yield->insertOperands(yield->getNumOperands(), yields);
  loop.replaceAllUsesWith(
      rebuilt.getResults().take_front(loop.getNumResults()));
  loop.erase();
  return rebuilt;
}
