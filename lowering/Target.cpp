//===- Target.cpp - What kernels can be compiled for ----------------------===//

#include "lowering/Target.h"

#include "llvm/ADT/Twine.h"

using namespace symtile;

/// The device library keeps a few words of shared memory for itself.
static constexpr unsigned usable(unsigned kibibytes) {
  return kibibytes * 1024 - 256;
}

llvm::Expected<Target> Target::named(llvm::StringRef name) {
  static const Target Gpus[] = {
      {"gfx90a", Family::Amdgpu, 64, usable(64)},
      {"gfx942", Family::Amdgpu, 64, usable(64)},
      {"gfx950", Family::Amdgpu, 64, usable(160)},
      {"gfx1100", Family::Amdgpu, 32, usable(64)},
      {"gfx1201", Family::Amdgpu, 32, usable(64)},
      {"sm_90", Family::Nvptx, 32, usable(227)},
  };
  if (name == "cpu")
    return Target{"cpu", Family::Cpu, 1, usable(1024)};

  llvm::StringRef gpu = name;
  bool onCpu = gpu.consume_front("cpu:");
  std::string known;
  for (const Target &target : Gpus) {
    if (target.name == gpu)
      return Target{name.str(), onCpu ? Family::Cpu : target.family,
                    target.waveSize, target.sharedLimit};
    known += target.name + ", ";
  }
  return llvm::createStringError("unknown target '" + name + "'; there are " +
                                 known + "cpu, and cpu:<one of those GPUs>");
}
