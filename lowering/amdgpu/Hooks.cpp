//===- Hooks.cpp - The lowering's hooks for AMD GPUs ----------------------===//

#include "lowering/amdgpu/Resource.h"

using namespace mlir;
using namespace symtile;

namespace {
class AmdgpuHooks final : public Hooks {
  unsigned stackSpace() const override { return 5; }

  void markKernel(LLVM::LLVMFuncOp kernel, unsigned threads,
                  SmallVectorImpl<Attribute> &attributes) const override {
    Builder b(kernel);
    std::string size = std::to_string(threads);
    kernel.setCConv(LLVM::CConv::AMDGPU_KERNEL);
    attributes.append(
        {b.getStrArrayAttr({"amdgpu-flat-work-group-size", size + "," + size}),
         b.getStrArrayAttr({"uniform-work-group-size", "true"})});
  }

  /// Or the scheduler would delay reads to save registers that no wave can use.
  void limitWaves(Emitter &e, unsigned waves,
                  SmallVectorImpl<Attribute> &attributes) const override {
    unsigned simds = e.block.waveSize == 64 ? 4 : 2;
    if (unsigned each = llvm::divideCeil(waves, simds); each < 8)
      attributes.push_back(e.getStrArrayAttr(
          {"amdgpu-waves-per-eu",
           std::to_string(llvm::divideCeil(e.block.warps, 4)) + "," +
               std::to_string(each)}));
  }

  Value opaque(Emitter &e, Value value) const override {
    return e.assembly(value.getType(), "", "=v,0", value, /*hasEffects=*/false);
  }

  /// The scalar cache is not coherent. An address that seems to differ between
  /// lanes is never read through it.
  Value load(Emitter &e, const Transfer &transfer) const override {
    if (transfer.root && e.block.waveSize == 64) {
      auto [resource, offset] = throughResource(e, transfer);
      return e.intrinsic("amdgcn.raw.ptr.buffer.load", transfer.type,
                         {resource, offset, e.i32(0), e.i32(0)});
    }
    Transfer hidden = transfer;
    if (transfer.mayBeSymmetric)
      hidden.address = opaque(e, transfer.address);
    return Hooks::load(e, hidden);
  }
};
} // namespace

const Hooks &symtile::amdgpuHooks() {
  static const AmdgpuHooks Instance{};
  return Instance;
}
