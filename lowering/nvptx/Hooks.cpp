//===- Hooks.cpp - The lowering's hooks for NVIDIA GPUs -------------------===//
//
// Accesses are inline PTX, because LLVM has no predicated load or store.
//
//===----------------------------------------------------------------------===//

#include "lowering/distribute/Emitter.h"

using namespace mlir;
using namespace symtile;

namespace {

/// The registers that hold a transfer's data, as operands `first` and up.
struct Data {
  Data(Emitter &e, const Transfer &transfer, unsigned first)
      : count(std::max(1U, transfer.bytes / 4)),
        type(transfer.bytes < 4 ? e.getI16Type() : e.getI32Type()),
        constraint(transfer.bytes < 4 ? "h" : "r") {
    for (unsigned i = 0; i < count; ++i)
      names.push_back("$" + std::to_string(first + i));
  }

  unsigned count;
  Type type;
  std::string constraint;
  SmallVector<std::string> names;
};

class NvptxHooks final : public Hooks {
  void markKernel(LLVM::LLVMFuncOp kernel, unsigned threads,
                  SmallVectorImpl<Attribute> &attributes) const override {
    Builder b(kernel);
    kernel.setCConv(LLVM::CConv::PTX_Kernel);
    attributes.push_back(
        b.getStrArrayAttr({"nvvm.reqntid", std::to_string(threads)}));
  }
  /// With this, the driver may start the kernel as the one before it ends. No
  /// kernel lets the next one start sooner: its idle blocks could keep a peer's
  /// off the GPU.
  void awaitEarlierKernels(Emitter &e) const override {
    e.assembly({}, "griddepcontrol.wait;", "", {});
  }
  /// To save registers, the assembler would wait for one load before it starts
  /// the next. It moves nothing past this event, which only a profiler counts.
  void keepLoadsAbove(Emitter &e) const override {
    e.assembly({}, "pmevent 0;", "", {});
  }
  bool divergesSlowly() const override { return true; }
  bool acquiresByLoading() const override { return true; }
  Value opaque(Emitter &e, Value value) const override {
    return e.assembly(value.getType(), "mov.b64 $0, $1;", "=l,l", value,
                      /*hasEffects=*/false);
  }
  Value load(Emitter &e, const Transfer &transfer) const override;
  void store(Emitter &e, const Transfer &transfer, Value value) const override;
};

} // namespace

/// The instruction for `transfer`, whose address and predicate are the operands
/// `first` and the next.
static std::string instruction(bool isLoad, const Transfer &transfer,
                               const Data &data, unsigned first) {
  std::string address = "[$" + std::to_string(first) + "]";
  std::string predicate = "@$" + std::to_string(first + 1);
  std::string list = "{" + llvm::join(data.names, ", ") + "}";
  std::string bits = std::to_string(transfer.bytes * 8);
  auto access = [&](const std::string &form, const std::string &value) {
    return predicate +
           (isLoad ? " ld" + form + " " + value + ", " + address
                   : " st" + form + " " + address + ", " + value) +
           ";";
  };
  std::string space = transfer.isVolatile ? ".relaxed.sys.global" : ".global";
  if (data.count == 1)
    return access(space + ".b" + bits, data.names.front());
  if (!transfer.isVolatile)
    return access(space + ".v" + std::to_string(data.count) + ".b32", list);
  // A vector access may tear, so the registers are packed into one.
  std::string pack = "mov.b" + bits + " whole, " + list + "; ";
  std::string unpack = " mov.b" + bits + " " + list + ", whole;";
  return "{ .reg .b" + bits + " whole; " + pack +
         access(space + ".b" + bits, "whole") + (isLoad ? unpack : "") + " }";
}

Value NvptxHooks::load(Emitter &e, const Transfer &transfer) const {
  Data data(e, transfer, 0);
  std::string text, constraints;
  for (const std::string &name : data.names) {
    text += (transfer.bytes < 4 ? "mov.b16 " : "mov.b32 ") + name + ", 0; ";
    constraints += "=" + data.constraint + ",";
  }
  Type result = data.type;
  if (data.count > 1)
    result = LLVM::LLVMStructType::getLiteral(
        e.getContext(), SmallVector<Type>(data.count, data.type));
  Value loaded = e.assembly(
      result, text + instruction(true, transfer, data, data.count),
      constraints + "l,b", {transfer.address, e.orTrue(transfer.mask)});
  if (data.count == 1)
    return e.resize(loaded, transfer.type);
  SmallVector<Value> words;
  for (int64_t i = 0; i < data.count; ++i)
    words.push_back(LLVM::ExtractValueOp::create(e, loaded, i));
  return e.join(words);
}

void NvptxHooks::store(Emitter &e, const Transfer &transfer,
                       Value value) const {
  Data data(e, transfer, 2);
  SmallVector<Value> operands{transfer.address, e.orTrue(transfer.mask)};
  std::string constraints = "l,b";
  for (unsigned i = 0; i < data.count; ++i) {
    operands.push_back(e.resize(e.at(value, i), data.type));
    constraints += "," + data.constraint;
  }
  e.assembly({}, instruction(false, transfer, data, 0), constraints, operands);
}

const Hooks &symtile::nvptxHooks() {
  static const NvptxHooks Instance{};
  return Instance;
}
