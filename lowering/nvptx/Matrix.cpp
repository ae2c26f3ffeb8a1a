//===- Matrix.cpp - wgmma, mma and asynchronous copies --------------------===//

#include "lowering/distribute/MatrixHooks.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace symtile;

namespace {

/// Inline PTX that updates a sum in its registers.
class Update {
public:
  Update(Emitter &e, Value sum) : e(e), sum(sum), next(lengthOf(sum)) {}

  /// The sum's registers, as an operand.
  std::string registers() const { return list(0, lengthOf(sum)); }
  /// Adds an input, and returns its operand.
  std::string add(Value factor);
  Value run(const std::string &text);

private:
  static std::string list(unsigned first, unsigned count);

  Emitter &e;
  Value sum;
  unsigned next;
  Values inputs;
  std::string constraints;
};

class NvptxMatrixHooks final : public MatrixHooks {
  Value multiply(Emitter &e, const Instruction &instruction, Factor lhs,
                 Factor rhs, Value sum) const override;

  Value settled(Emitter &e, Value registers) const override {
    return Update(e, registers).run("");
  }
  void beginGroup(Emitter &e) const override {
    e.assembly({}, "wgmma.fence.sync.aligned;", "", {});
  }
  void endGroup(Emitter &e) const override {
    e.assembly({}, "wgmma.commit_group.sync.aligned;", "", {});
  }
  Value awaitGroups(Emitter &e, Value sum, unsigned later) const override {
    return Update(e, sum).run(
        llvm::formatv("wgmma.wait_group.sync.aligned {0};", later));
  }
  void publish(Emitter &e) const override {
    e.assembly({}, "fence.proxy.async.shared::cta;", "", {});
  }
  Value describedAddress(Emitter &e, Value offset) const override {
    return e.add(e.resize(e.addressOf(e.sharedAt(e.i32(0))), e.getI32Type()),
                 offset);
  }

  void copy(Emitter &e, const Transfer &from, Value to, bool) const override {
    Value bytes = e.select(e.orTrue(from.mask), e.i32(from.bytes), e.i32(0));
    e.assembly(
        {}, "cp.async.cg.shared.global [$0], [$1], 16, $2;", "r,l,r",
        {e.resize(e.addressOf(to), e.getI32Type()), from.address, bytes});
  }
  void commitCopies(Emitter &e) const override {
    e.assembly({}, "cp.async.commit_group;", "", {});
  }
  void awaitCopies(Emitter &e, unsigned later, unsigned, Value) const override {
    e.assembly({}, llvm::formatv("cp.async.wait_group {0};", later).str(), "",
               {});
  }

  void prefetchMap(Emitter &e, CopyWindowOp op) const override {
    e.assembly({}, "prefetch.tensormap [$0];", "l",
               e.addressOf(e.tensorMap(op.getMapAttr())));
  }
  void copyBox(Emitter &e, const Box &box) const override {
    CopyWindowOp op = box.op;
    e.call("copy_box", {},
           {box.chosen, describedAddress(e, box.to),
            e.addressOf(e.tensorMap(op.getMapAttr())), box.inner, box.outer,
            box.arrival});
  }
};

} // namespace

std::string Update::list(unsigned first, unsigned count) {
  auto names = llvm::map_range(llvm::seq(first, first + count), [](unsigned i) {
    return "$" + std::to_string(i);
  });
  return "{" + llvm::join(llvm::to_vector(names), ", ") + "}";
}

std::string Update::add(Value factor) {
  bool isDescriptor = factor.getType().isInteger(64);
  unsigned first = next;
  for (unsigned i = 0; i < lengthOf(factor); ++i, ++next) {
    inputs.push_back(e.at(factor, i));
    constraints += isDescriptor ? "l," : "r,";
  }
  return isDescriptor ? "$" + std::to_string(first) : list(first, next - first);
}

Value Update::run(const std::string &text) {
  Type element = getElementTypeOrSelf(sum);
  std::string outputs;
  for (unsigned i = 0; i < lengthOf(sum); ++i) {
    outputs += element.isInteger() ? "=r," : "=f,";
    constraints += std::to_string(i) + ",";
    inputs.push_back(e.at(sum, i));
  }
  constraints.pop_back();
  Value updated =
      e.assembly(LLVM::LLVMStructType::getLiteral(
                     e.getContext(), SmallVector<Type>(lengthOf(sum), element)),
                 text, outputs + constraints, inputs);
  return e.join(llvm::map_to_vector(
      llvm::seq<int64_t>(lengthOf(sum)), [&](int64_t i) -> Value {
        return LLVM::ExtractValueOp::create(e, updated, i);
      }));
}

static StringRef nameOf(Type element) {
  return llvm::TypeSwitch<Type, StringRef>(element)
      .Case([](Float16Type) { return "f16"; })
      .Case([](BFloat16Type) { return "bf16"; })
      .Case([](Float32Type) { return "tf32"; })
      .Case([](Float8E4M3FNType) { return "e4m3"; })
      .Case([](Float8E5M2Type) { return "e5m2"; })
      .Default([](Type) { return "s8"; });
}

Value NvptxMatrixHooks::multiply(Emitter &e, const Instruction &instruction,
                                 Factor lhs, Factor rhs, Value sum) const {
  Update update(e, sum);
  bool isInteger = instruction.lhs.isInteger();
  StringRef sumName = isInteger ? "s32" : "f32";
  std::string types = llvm::formatv(
      "{0}.{1}.{2}", sumName, nameOf(instruction.lhs), nameOf(instruction.rhs));
  std::string operands = update.registers() + ", " + update.add(lhs.value);
  operands += ", " + update.add(rhs.value);
  if (instruction.unit == MatrixUnit::Mma)
    return update.run(llvm::formatv(
        "mma.sync.aligned.m16n8k{0}.row.col.{1}.{2} {3}, {4};",
        instruction.depth, types, sumName, operands, update.registers()));

  // Keep the sum, and negate neither operand.
  operands += isInteger ? ", 1" : ", 1, 1, 1";
  if (instruction.elementBytes() == 2)
    for (Factor factor : {lhs, rhs})
      if (factor.value.getType().isInteger(64))
        operands += factor.isTransposed ? ", 1" : ", 0";
  return update.run(
      llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k{1}.{2} {3};",
                    2 * lengthOf(sum), instruction.depth, types, operands));
}

const MatrixHooks &symtile::nvptxMatrixHooks() {
  static const NvptxMatrixHooks Instance{};
  return Instance;
}
