//===- Contiguity.cpp - What is known of integers along each axis ---------===//

#include "passes/Contiguity.h"

#include "passes/Flow.h"
#include "runtime/device/Abi.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace symtile;

/// Stands for the divisibility of zero. Two of them multiply within 64 bits.
static constexpr int64_t Unbounded = 1 << 30;

static SmallVector<int64_t> sidesOf(Value value) {
  ArrayRef<int64_t> shape = shapeOf(value.getType());
  return shape.empty() ? SmallVector<int64_t>{1} : SmallVector<int64_t>(shape);
}

/// What divides every element.
static int64_t commonDivisor(const Facts &facts) {
  int64_t divisor = 1;
  for (AxisFacts axis : facts)
    divisor = std::max(divisor, axis.divisibilityOf(1));
  return divisor;
}

static Facts uniform(Value value, int64_t divisibility) {
  Facts facts;
  for (int64_t side : sidesOf(value))
    facts.push_back({1, divisibility, side});
  return facts;
}

static std::optional<int64_t> constantOf(Value value) {
  APInt number;
  if (matchPattern(value, m_ConstantInt(&number)))
    return number.getSExtValue();
  return std::nullopt;
}

static int64_t divisorOf(int64_t number) {
  uint64_t bits = number | Unbounded;
  return static_cast<int64_t>(bits & -bits);
}

/// A launch promises a divisibility only for integers that are not negative.
static bool isNotNegative(Value value) {
  while (isa_and_present<SplatOp, BroadcastOp, arith::ExtSIOp>(
      value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument)
    return false;
  auto kernel = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return kernel && kernel.getArgAttr(argument.getArgNumber(), DivisibilityAttr);
}

static AxisFacts weakest(AxisFacts a, AxisFacts b) {
  int64_t run = std::min(a.contiguity, b.contiguity);
  return {run, std::min(a.divisibilityOf(run), b.divisibilityOf(run)),
          std::min(a.constancy, b.constancy)};
}

/// `facts`, in groups of at most `size`.
static AxisFacts cutTo(AxisFacts facts, int64_t size) {
  int64_t run = std::min(facts.contiguity, size);
  return {run, facts.divisibilityOf(run), std::min(facts.constancy, size)};
}

/// The size of the groups of `counter` that no multiple of `limit` splits.
static int64_t runBetweenMultiples(AxisFacts counter, AxisFacts limit) {
  return std::min(
      {counter.alignedRun(), limit.constancy, limit.divisibilityOf(1)});
}

static int64_t comparisonConstancy(arith::CmpIPredicate predicate, AxisFacts a,
                                   AxisFacts b) {
  using enum arith::CmpIPredicate;
  if (llvm::is_contained({slt, ult, sge, uge}, predicate))
    return runBetweenMultiples(a, b);
  if (llvm::is_contained({sgt, ugt, sle, ule}, predicate))
    return runBetweenMultiples(b, a);
  return 1;
}

Contiguity::Contiguity(func::FuncOp kernel) {
  for (BlockArgument argument : kernel.getArguments()) {
    auto pointer = dyn_cast<PointerType>(argument.getType());
    int64_t divisibility = pointer ? pointer.getElementBytes() : 1;
    if (auto attr = kernel.getArgAttrOfType<IntegerAttr>(
            argument.getArgNumber(), DivisibilityAttr))
      divisibility = attr.getInt();
    known[argument] = uniform(argument, divisibility);
  }
  visit(kernel.front());
}

Facts Contiguity::of(Value value) const {
  auto found = known.find(value);
  return found != known.end() ? found->second : Facts(sidesOf(value).size());
}

bool Contiguity::meet(Value value, const Facts &facts) {
  auto [entry, isNew] = known.try_emplace(value, facts);
  Facts before = entry->second;
  for (auto [mine, theirs] : llvm::zip(entry->second, facts))
    mine = weakest(mine, theirs);
  return isNew || before != entry->second;
}

void Contiguity::visit(Block &block) {
  for (Operation &op : block) {
    if (isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op))
      visitControlFlow(&op);
    else if (op.getNumResults() == 1)
      known[op.getResult(0)] = transfer(&op);
    else
      for (Value result : op.getResults())
        known[result] = Facts(sidesOf(result).size());
  }
}

/// Starts from what holds on entry and weakens it until it holds throughout.
void Contiguity::visitControlFlow(Operation *op) {
  if (auto loop = dyn_cast<scf::ForOp>(op))
    known[loop.getInductionVar()] =
        uniform(loop.getInductionVar(),
                std::min(commonDivisor(of(loop.getLowerBound())),
                         commonDivisor(of(loop.getStep()))));
  SmallVector<Flow> flows = flowsOf(op);
  auto propagate = [&] {
    bool changed = false;
    for (const Flow &flow : flows)
      for (OpOperand *input : flow.inputs)
        if (known.contains(input->get()))
          for (Value output : flow.outputs)
            changed |= meet(output, of(input->get()));
    return changed;
  };
  propagate();
  for (bool changed = true; changed;) {
    changed = false;
    for (Region &region : op->getRegions()) {
      if (!region.empty())
        visit(region.front());
      changed |= propagate() && !isa<scf::IfOp>(op);
    }
  }
}

/// An axis keeps its facts if it starts at the same bit of the index.
static Facts reshape(const Facts &source, ArrayRef<int64_t> from,
                     ArrayRef<int64_t> to) {
  Facts facts(to.size(), {1, commonDivisor(source), 1});
  auto firstBit = [](uint32_t bits) { return bits & -bits; };
  for (unsigned axis = 0; axis < to.size(); ++axis)
    for (unsigned old = 0; old < from.size(); ++old)
      if (to[axis] > 1 &&
          firstBit(axisBits(to, axis)) == firstBit(axisBits(from, old)))
        facts[axis] = cutTo(source[old], to[axis]);
  return facts;
}

/// A hint only adds to what is known.
static Facts promised(HintOp hint, Facts facts) {
  for (auto [axis, side, contiguity, divisibility, constancy] :
       llvm::zip(facts, sidesOf(hint), hint.getContiguity(),
                 hint.getDivisibility(), hint.getConstancy())) {
    axis.contiguity = std::clamp<int64_t>(contiguity, axis.contiguity, side);
    axis.divisibility = std::max<int64_t>(divisibility, axis.divisibility);
    axis.constancy = std::clamp<int64_t>(constancy, axis.constancy, side);
  }
  return facts;
}

Facts Contiguity::transfer(Operation *op) const {
  Value result = op->getResult(0);
  SmallVector<int64_t> sides = sidesOf(result);
  auto divisor = [&](Value value) { return commonDivisor(of(value)); };
  return llvm::TypeSwitch<Operation *, Facts>(op)
      .Case([&](arith::ConstantOp) {
        return uniform(result, divisorOf(constantOf(result).value_or(1)));
      })
      .Case([&](ArangeOp) { return Facts{{sides[0], sides[0], 1}}; })
      .Case<SplatOp, PointerCastOp>(
          [&](auto cast) { return uniform(result, divisor(cast.getSource())); })
      .Case([&](OffsetOp offset) {
        return uniform(result,
                       std::min(divisor(offset.getBase()),
                                divisor(offset.getOffset()) *
                                    offset.getType().getElementBytes()));
      })
      .Case<ConvertLayoutOp, WindowOp>(
          [&](auto same) { return of(same.getSource()); })
      .Case([&](BroadcastOp broadcast) {
        Facts facts = of(broadcast.getSource());
        int64_t common = commonDivisor(facts);
        for (auto [axis, side] :
             llvm::enumerate(sidesOf(broadcast.getSource())))
          if (side == 1)
            facts[axis] = {1, common, sides[axis]};
        return facts;
      })
      .Case([&](ReshapeOp shape) {
        return reshape(of(shape.getSource()), sidesOf(shape.getSource()),
                       sides);
      })
      .Case([&](PermuteOp permute) {
        Facts source = of(permute.getSource()), facts;
        for (int32_t axis : permute.getOrder())
          facts.push_back(source[axis]);
        return facts;
      })
      .Case([&](HintOp hint) { return promised(hint, of(hint.getSource())); })
      .Case([&](TakeOp take) {
        if (!isTile(take.getType()))
          return uniform(result, divisor(take.getSource()));
        Facts facts = of(take.getSource());
        facts.erase(facts.begin() + take.getAxis());
        return facts;
      })
      .Default([&](Operation *) {
        Facts facts(sides.size());
        if (op->hasTrait<OpTrait::Elementwise>())
          for (unsigned axis = 0; axis < sides.size(); ++axis)
            facts[axis] = transferAlong(op, axis);
        return facts;
      });
}

AxisFacts Contiguity::transferAlong(Operation *op, unsigned axis) const {
  SmallVector<AxisFacts, 3> in;
  SmallVector<int64_t, 3> divisors;
  int64_t side = sidesOf(op->getResult(0))[axis], constancy = side;
  for (Value operand : op->getOperands()) {
    Facts facts = of(operand);
    divisors.push_back(commonDivisor(facts));
    // A select may have a scalar condition.
    in.push_back(isTile(operand.getType())
                     ? facts[axis]
                     : AxisFacts{1, divisors.back(), side});
    constancy = std::min(constancy, in.back().constancy);
  }
  auto multipleOf = [&](int64_t divisor) {
    return AxisFacts{1, std::clamp<int64_t>(divisor, 1, Unbounded), constancy};
  };
  auto counting = [&](int64_t run) {
    return AxisFacts{
        run, std::min(in[0].divisibilityOf(run), in[1].divisibilityOf(run)),
        constancy};
  };
  auto dividedBy = [&](int64_t divisor) {
    if (divisor <= 0)
      return multipleOf(1);
    constancy =
        std::max(constancy, std::min(in[0].alignedRun(), divisorOf(divisor)));
    return multipleOf(llvm::isPowerOf2_64(divisor) ? divisors[0] / divisor : 1);
  };
  auto rhs = [&] { return constantOf(op->getOperand(1)).value_or(0); };
  auto shift = [&] { return int64_t{1} << std::clamp<int64_t>(rhs(), 0, 30); };

  return llvm::TypeSwitch<Operation *, AxisFacts>(op)
      .Case([&](arith::AddIOp) {
        return counting(std::max(std::min(in[0].contiguity, in[1].constancy),
                                 std::min(in[1].contiguity, in[0].constancy)));
      })
      .Case([&](arith::SubIOp) {
        return counting(std::min(in[0].contiguity, in[1].constancy));
      })
      .Case(
          [&](arith::MulIOp) { return multipleOf(divisors[0] * divisors[1]); })
      .Case([&](arith::ShLIOp) { return multipleOf(divisors[0] * shift()); })
      .Case([&](arith::AndIOp) {
        return multipleOf(std::max(divisors[0], divisors[1]));
      })
      .Case<arith::OrIOp, arith::XOrIOp, arith::MinSIOp, arith::MaxSIOp,
            arith::MinUIOp, arith::MaxUIOp>([&](auto) { return counting(1); })
      .Case<arith::FloorDivSIOp, arith::DivUIOp>(
          [&](auto) { return dividedBy(rhs()); })
      .Case<arith::ShRSIOp, arith::ShRUIOp>([&](auto) {
        return dividedBy(rhs() > 0 && rhs() <= 30 ? shift() : 0);
      })
      .Case<ModOp, arith::RemUIOp>([&](auto) {
        // With a negative modulus the runs start one past each multiple.
        bool positive = isa<arith::RemUIOp>(op) || rhs() > 0 ||
                        isNotNegative(op->getOperand(1));
        return counting(positive ? runBetweenMultiples(in[0], in[1]) : 1);
      })
      .Case([&](arith::CmpIOp compare) {
        constancy =
            std::max(constancy,
                     comparisonConstancy(compare.getPredicate(), in[0], in[1]));
        return multipleOf(1);
      })
      .Case([&](arith::SelectOp) {
        AxisFacts facts = cutTo(weakest(in[1], in[2]), in[0].constancy);
        facts.constancy = constancy;
        return facts;
      })
      .Case<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>([&](auto) {
        // A run may wrap in the narrower type, unless it is aligned. Signed
        // 32-bit offsets never wrap.
        unsigned bits = std::min(
            getElementTypeOrSelf(op->getOperand(0)).getIntOrFloatBitWidth(),
            getElementTypeOrSelf(op->getResult(0)).getIntOrFloatBitWidth());
        if (bits == 32 && !isa<arith::ExtUIOp>(op))
          return in[0];
        AxisFacts facts = cutTo(
            in[0], std::min(in[0].alignedRun(), int64_t{1} << (bits - 1)));
        facts.constancy = constancy;
        return facts;
      })
      .Case([&](PeerOffsetOp offset) {
        return multipleOf(abi::ArenaAlignment /
                          offset.getPointer().getElementBytes());
      })
      .Default([&](Operation *) { return multipleOf(1); });
}

unsigned Contiguity::vectorWidth(AccessOpInterface access,
                                 unsigned axis) const {
  int64_t bytes = access.getBase().getType().getElementBytes();
  int64_t alignment =
      std::min<int64_t>(16, commonDivisor(of(access.getBase())));
  int64_t width = std::min(of(access.getOffsets())[axis].alignedRun(),
                           std::max<int64_t>(1, alignment / bytes));
  if (Value mask = access.getMask())
    width = std::min(width, of(mask)[axis].constancy);
  if (auto proxy = dyn_cast<ProxyOp>(*access))
    width = std::min(width, of(proxy.getPeer())[axis].constancy);
  return width;
}
