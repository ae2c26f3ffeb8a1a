//===- Target.cpp - What kernels can be compiled for ----------------------===//

#include "lowering/Target.h"

#include "llvm/ADT/Twine.h"

using namespace symtile;

static constexpr unsigned KiB = 1024;

llvm::Expected<Target> Target::named(llvm::StringRef name) {
  static const Target Gpus[] = {
      {"gfx90a", Family::Amdgpu, 64, 64 * KiB, Cores::Cdna2},
      {"gfx942", Family::Amdgpu, 64, 64 * KiB, Cores::Cdna3},
      {"gfx950", Family::Amdgpu, 64, 160 * KiB, Cores::Cdna4},
      {"gfx1100", Family::Amdgpu, 32, 64 * KiB, Cores::Rdna3},
      {"gfx1201", Family::Amdgpu, 32, 64 * KiB, Cores::Rdna4},
      // Of its 227, the device library's words and an alignment take one.
      {"sm_90", Family::Nvptx, 32, 226 * KiB, Cores::Hopper},
  };
  if (name == "cpu")
    return Target{"cpu", Family::Cpu, 1, 1023 * KiB, Cores::None};

  llvm::StringRef gpu = name;
  bool onCpu = gpu.consume_front("cpu:");
  std::string known;
  for (const Target &target : Gpus) {
    if (target.name == gpu)
      return Target{name.str(), onCpu ? Family::Cpu : target.family,
                    target.waveSize, target.sharedLimit, target.cores};
    known += target.name + ", ";
  }
  return llvm::createStringError("unknown target '" + name + "'; there are " +
                                 known + "cpu, and cpu:<one of those GPUs>");
}
