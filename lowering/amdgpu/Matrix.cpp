//===- Matrix.cpp - MFMA, WMMA and copies to LDS --------------------------===//

#include "dialect/Buffer.h"
#include "lowering/amdgpu/Resource.h"
#include "lowering/distribute/MatrixHooks.h"

using namespace mlir;
using namespace symtile;

/// The most that s_waitcnt can leave outstanding.
static constexpr unsigned MaxVmcnt = 63;

namespace {
class AmdgpuMatrixHooks final : public MatrixHooks {
  Value multiply(Emitter &e, const Instruction &instruction, Factor lhs,
                 Factor rhs, Value sum) const override;
  void copy(Emitter &e, const Transfer &from, Value to,
            bool isPadded) const override;
  void awaitCopies(Emitter &e, unsigned later, unsigned copies,
                   Value full) const override;
  void separateFromCopies(Operation *access, bool isCopy) const override;
  Value pinned(Emitter &e, Value value, bool isUniform) const override {
    // LLVM may have such an address in a vector register, and aborts rather
    // than move it for inline assembly.
    if (auto pointer = dyn_cast<LLVM::LLVMPointerType>(value.getType());
        isUniform && pointer &&
        pointer.getAddressSpace() == e.hooks.sharedSpace())
      value = e.intrinsic("amdgcn.readfirstlane", pointer, value);
    return e.assembly(value.getType(), "", isUniform ? "=s,0" : "=v,0", value,
                      /*hasEffects=*/false);
  }
};
} // namespace

static bool isE5M2(Type type) {
  return isa<Float8E5M2Type, Float8E5M2FNUZType>(type);
}

/// The end of the intrinsic's name, which says what it multiplies.
static std::string suffixOf(const Instruction &instruction) {
  Type element = instruction.lhs;
  bool isMfma = instruction.unit == MatrixUnit::Mfma;
  bool isOld = isMfma && instruction.depth <= 16;
  auto float8 = [](Type type) { return isE5M2(type) ? ".bf8" : ".fp8"; };
  if (element.isFloat(8))
    return std::string(float8(instruction.rhs)) + float8(element);
  if (element.isF32())
    return instruction.depth == 8 ? ".xf32" : "f32";
  if (element.isF16())
    return isOld ? "f16" : ".f16";
  if (element.isBF16())
    return isOld ? "bf16.1k" : ".bf16";
  if (!isMfma)
    return ".iu8";
  return isOld ? "i8" : ".i8";
}

/// The type in which the intrinsic takes a lane's `words`.
static Type argumentType(Emitter &e, const Instruction &instruction,
                         unsigned words) {
  Type element = instruction.lhs;
  bool isMfma = instruction.unit == MatrixUnit::Mfma;
  if (instruction.elementBytes() == 1)
    return isMfma && words <= 2 ? Type(e.getIntegerType(32 * words))
                                : VectorType::get(words, e.getI32Type());
  if (element.isBF16() && instruction.depth == 16)
    element = e.getI16Type();
  unsigned length = words * 4 / instruction.elementBytes();
  return length == 1 ? element : VectorType::get(length, element);
}

Value AmdgpuMatrixHooks::multiply(Emitter &e, const Instruction &instruction,
                                  Factor lhs, Factor rhs, Value sum) const {
  Type type = argumentType(e, instruction, lengthOf(lhs.value));
  // The other way round; see Instructions.cpp.
  Value a = e.bitcast(rhs.value, type), b = e.bitcast(lhs.value, type);
  Value zero = e.i32(0);
  if (instruction.depth == 128)
    return e.intrinsic("amdgcn.mfma.scale.f32.16x16x128.f8f6f4", sum.getType(),
                       {a, b, sum, e.i32(isE5M2(instruction.rhs)),
                        e.i32(isE5M2(instruction.lhs)), zero, zero, zero,
                        zero});
  bool isInteger = instruction.lhs.isInteger();
  std::string name = (isInteger ? "i32.16x16x" : "f32.16x16x") +
                     std::to_string(instruction.depth) + suffixOf(instruction);
  if (instruction.unit == MatrixUnit::Mfma)
    return e.intrinsic("amdgcn.mfma." + name, sum.getType(),
                       {a, b, sum, zero, zero, zero});
  Value isSigned = e.orTrue({}), clamps = e.integer(e.getI1Type(), 0);
  return e.intrinsic("amdgcn.wmma." + name, sum.getType(),
                     isInteger ? Values{isSigned, a, isSigned, b, sum, clamps}
                               : Values{a, b, sum});
}

void AmdgpuMatrixHooks::copy(Emitter &e, const Transfer &from, Value to,
                             bool) const {
  if (from.root) {
    auto [resource, offset] = throughResource(e, from);
    e.call("copy_from_resource", {}, {to, resource, offset});
  } else {
    e.call("copy_async", {}, {to, Hooks::addressOrZeros(e, from)});
  }
  separateFromCopies(&*std::prev(e.getInsertionPoint()), true);
}

void AmdgpuMatrixHooks::awaitCopies(Emitter &e, unsigned, unsigned copies,
                                    Value full) const {
  auto leave = [&](unsigned count) {
    // The two fields of vmcnt, with the other counters at their largest.
    e.intrinsic("amdgcn.s.waitcnt", {},
                e.i32(count % 16 | count / 16 << 14 | 0xF70));
  };
  leave(std::min(copies, MaxVmcnt));
  if (copies)
    e.when(e.negate(full), [&] { leave(0); });
}

/// Or LLVM would wait for every copy before any read of LDS.
void AmdgpuMatrixHooks::separateFromCopies(Operation *access,
                                           bool isCopy) const {
  Builder b(access);
  auto domain = LLVM::AliasScopeDomainAttr::get(
      b.getContext(), b.getStringAttr("symtile.shared"), StringAttr());
  auto scope = [&](StringRef name) {
    return b.getArrayAttr(LLVM::AliasScopeAttr::get(
        b.getContext(), b.getStringAttr(name), domain, StringAttr()));
  };
  auto scoped = cast<LLVM::AliasAnalysisOpInterface>(access);
  scoped.setAliasScopes(scope(isCopy ? "copies" : "accesses"));
  if (!isCopy)
    scoped.setNoAliasScopes(scope("copies"));
}

const MatrixHooks &symtile::amdgpuMatrixHooks() {
  static const AmdgpuMatrixHooks Instance{};
  return Instance;
}
