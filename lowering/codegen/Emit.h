//===- Emit.h - LLVM's half of a compilation --------------------*- C++ -*-===//

#ifndef SYMTILE_LOWERING_CODEGEN_EMIT_H
#define SYMTILE_LOWERING_CODEGEN_EMIT_H

#include "lowering/Target.h"
#include "lowering/codegen/Compile.h"

namespace llvm {
class Module;
} // namespace llvm

namespace symtile {

/// Links the device library into `module`, optimises it, and fills in the
/// binary of `result`, whose symbol and threads are already set.
llvm::Error emit(llvm::Module &module, const Target &target,
                 const Request &request, Compilation &result);

} // namespace symtile

#endif // SYMTILE_LOWERING_CODEGEN_EMIT_H
