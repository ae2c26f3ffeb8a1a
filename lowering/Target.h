//===- Target.h - What kernels can be compiled for --------------*- C++ -*-===//

#ifndef SYMTILE_LOWERING_TARGET_H
#define SYMTILE_LOWERING_TARGET_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace symtile {

enum class Family { Amdgpu, Nvptx, Cpu };

/// The generation of a GPU's matrix cores and copy engines.
enum class Cores { None, Cdna2, Cdna3, Cdna4, Rdna3, Rdna4, Hopper };

struct Target {
  std::string name;
  Family family;
  /// 1 on `cpu`, where a thread is a SIMD program and not a lane of one.
  unsigned waveSize;
  /// What the compiler may use of a block's shared memory.
  unsigned sharedLimit;
  Cores cores;

  /// A GPU, `cpu`, or `cpu:<gpu>`.
  static llvm::Expected<Target> named(llvm::StringRef name);
};

} // namespace symtile

#endif // SYMTILE_LOWERING_TARGET_H
