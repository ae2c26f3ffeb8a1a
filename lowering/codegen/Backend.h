//===- Backend.h - From LLVM IR to what a driver loads ----------*- C++ -*-===//

#ifndef SYMTILE_LOWERING_CODEGEN_BACKEND_H
#define SYMTILE_LOWERING_CODEGEN_BACKEND_H

#include "llvm/Support/CodeGen.h"
#include "llvm/Support/Error.h"

#include <string>

namespace llvm {
class Function;
class Pass;
} // namespace llvm

namespace symtile {

/// What differs between families once a kernel is LLVM IR.
struct Backend {
  std::string triple, processor, features;
  /// An object file is then linked into a shared one; assembly is the product.
  llvm::CodeGenFileType output;
  /// Finishes the kernel's interface. Returns the function that a driver calls.
  llvm::Function *(*makeEntry)(llvm::Function &kernel, unsigned threads);
  /// If set, picks the best of what `generate` makes of `entry` with different
  /// attributes, and leaves it those.
  std::string (*chooseOutput)(llvm::Function &entry, unsigned threads,
                              llvm::function_ref<std::string()> generate) =
      nullptr;
  /// If set, may give a pass to run just before one of the code generator's.
  llvm::Pass *(*passBefore)(llvm::StringRef name) = nullptr;
  /// If set, the ID of a pass that the code generator must do without.
  const void *omittedPass = nullptr;
};

// Each registers its LLVM target, once.
Backend amdgpuBackend(llvm::StringRef arch);
Backend nvptxBackend();
Backend cpuBackend(bool portable);

/// Runs lld in this process, on files in memory.
llvm::Expected<std::string> linkShared(llvm::StringRef object);

} // namespace symtile

#endif // SYMTILE_LOWERING_CODEGEN_BACKEND_H
