//===- Matrix.cpp - A GPU's matrix instructions, as calls of a model ------===//

#include "dialect/Buffer.h"
#include "lowering/distribute/MatrixHooks.h"
#include "runtime/device/MatrixAbi.h"

using namespace mlir;
using namespace symtile;

static abi::Element encode(Type element, const Instruction &instruction) {
  using enum abi::Element;
  return llvm::TypeSwitch<Type, abi::Element>(element)
      .Case([](Float16Type) { return F16; })
      .Case([](BFloat16Type) { return BF16; })
      .Case([&](Float32Type) { return instruction.depth == 8 ? TF32 : F32; })
      .Case([](Float8E4M3FNType) { return E4M3; })
      .Case([](Float8E5M2Type) { return E5M2; })
      .Case([](Float8E4M3FNUZType) { return E4M3Fnuz; })
      .Case([](Float8E5M2FNUZType) { return E5M2Fnuz; })
      .Default([](Type) { return I8; });
}

namespace {
class CpuMatrixHooks final : public MatrixHooks {
  Value multiply(Emitter &e, const Instruction &instruction, Factor lhs,
                 Factor rhs, Value sum) const override {
    MatrixUnit unit = instruction.unit;
    bool isAmd = unit != MatrixUnit::Mma && unit != MatrixUnit::Wgmma;
    Value sumSlot = e.scratchSlot(2, sum);
    Values arguments{sumSlot, e.i32(lengthOf(sum)), e.i32(instruction.depth)};
    for (unsigned side : {isAmd, !isAmd}) {
      Factor factor = side ? rhs : lhs;
      abi::Holder holder = abi::Holder::Registers;
      if (factor.value.getType().isInteger(64))
        holder =
            factor.isTransposed ? abi::Holder::Transposed : abi::Holder::Shared;
      abi::Element element =
          encode(side ? instruction.rhs : instruction.lhs, instruction);
      arguments.append({e.scratchSlot(side, factor.value),
                        e.i32(llvm::to_underlying(element)),
                        e.i32(llvm::to_underlying(holder))});
    }
    e.call(stringifyMatrixUnit(unit), {}, arguments);
    return LLVM::LoadOp::create(e, sum.getType(), sumSlot, VectorBytes);
  }

  void copy(Emitter &e, const Transfer &from, Value to,
            bool isPadded) const override {
    if (isPadded)
      to = e.advance(to, from.type, e.mask(e.thread(), e.block.waveSize - 1));
    LLVM::StoreOp::create(e, e.hooks.load(e, from), to, VectorBytes);
  }

  void copyBox(Emitter &e, const Box &box) const override {
    CopyWindowOp op = box.op;
    auto kernel = op->getParentOfType<func::FuncOp>();
    Values arguments{box.to, e[op.getBase()], box.outer, box.inner};
    for (int64_t field : op.getMap().drop_front())
      arguments.push_back(
          field >= 0
              ? e.i64(field)
              : e.signExtend(e[kernel.getArgument(~field)], e.getI64Type()));
    e.when(e.isNonzero(box.chosen), [&] { e.call("copy_box", {}, arguments); });
  }
};
} // namespace

const MatrixHooks &symtile::cpuMatrixHooks() {
  static const CpuMatrixHooks Instance{};
  return Instance;
}
