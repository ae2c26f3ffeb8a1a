//===- Hooks.cpp - The lowering's hooks for the CPU -----------------------===//

#include "lowering/distribute/Emitter.h"

using namespace mlir;
using namespace symtile;

namespace {
class CpuHooks final : public Hooks {
  unsigned globalSpace() const override { return 0; }
  unsigned sharedSpace() const override { return 0; }

  /// LLVM would call a library once for each element.
  Value roundToBFloat(Emitter &e, Value value) const override {
    Value bits = e.bitcast(value, withElement(value.getType(), e.getI32Type()));
    Value odd = e.mask(e.shiftRight(bits, 16), 1);
    Value rounded = e.add(e.add(bits, 0x7FFF), odd);
    Value isNan =
        arith::CmpFOp::create(e, arith::CmpFPredicate::UNO, value, value);
    rounded = e.select(isNan, e.like(bits, 0x7FC00000), rounded);
    return e.resize(e.shiftRight(rounded, 16), e.getI16Type());
  }
};
} // namespace

const Hooks &symtile::cpuHooks() {
  static const CpuHooks Instance{};
  return Instance;
}
