//===- Passes.td - From tiles to one thread's code ---------*- tablegen -*-===//

include "mlir/Pass/PassBase.td"

def StageOperands : Pass<"symtile-stage-operands", "::mlir::func::FuncOp"> {
  let summary = "Choose each dot's instructions, and put its operands in shared memory";
  let description = [{
    Operands are upcast where the target has no instruction for their type. A left
    operand that comes from another dot stays in registers, and one that a loop
    does not change is staged before the loop.
  }];
  let options = [Option<"targetName", "target", "std::string", "\"cpu\"",
                        "For example gfx942, sm_90, cpu or cpu:gfx942">];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def Distribute : Pass<"symtile-distribute", "::mlir::ModuleOp"> {
  let summary = "Rewrite each kernel as the program of one thread";
  let description = [{
    A tile becomes the vector of elements that its layout gives the thread, and
    `symtile` ops become LLVM ops and calls of the device library. The kernel
    gains a first argument, its rank's state, and a `symtile.launch` attribute
    with its threads, its shared memory and whether it waits.
  }];
  let options = [Option<"targetName", "target", "std::string", "\"cpu\"",
                        "For example gfx942, sm_90, cpu or cpu:gfx942">];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::arith::ArithDialect",
                           "::mlir::scf::SCFDialect"];
}

def LowerExits : Pass<"symtile-lower-exits", "::mlir::ModuleOp"> {
  let summary = "Turn `symtile.exit_if` into a branch to a return";
  let description = "Runs once structured control flow has become branches.";
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}
