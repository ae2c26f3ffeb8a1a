//===- AmdCodeObject.h - Matching AMD code to a GPU -------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_DRIVER_AMDCODEOBJECT_H
#define SYMTILE_RUNTIME_DRIVER_AMDCODEOBJECT_H

#include "runtime/Error.h"
#include "runtime/driver/Device.h"

#include <string_view>

namespace symtile {

/// "gfx942" for "gfx942:sramecc+:xnack-".
inline std::string baseAmdArch(std::string_view name) {
  return std::string(name.substr(
      0, name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789")));
}

/// Refuses what HIP would answer with a crash or an error that names nothing.
inline void checkAmdCodeObject(const CodeObject &code, std::string_view arch) {
  constexpr size_t ElfHeaderBytes = 64;
  constexpr size_t MachineOffset = 18;
  constexpr uint8_t AmdgpuMachine = 224;
  std::string_view binary = code.binary;
  if (binary.size() < ElfHeaderBytes || !binary.starts_with("\177ELF") ||
      static_cast<uint8_t>(binary[MachineOffset]) != AmdgpuMachine)
    throw Error(ErrorKind::Usage, code.name, " is not an AMDGPU code object");

  // The metadata spells the target out, so no table of ELF flags is needed. It
  // is a MessagePack string, whose length is in the byte before it.
  constexpr std::string_view Triple = "amdgcn-amd-amdhsa--";
  size_t at = binary.find(Triple);
  if (at == std::string_view::npos)
    return;
  auto length = static_cast<uint8_t>(binary[at - 1]);
  if (length >= 0xa0)
    length &= 0x1f;
  std::string built =
      baseAmdArch(binary.substr(at + Triple.size(), length - Triple.size()));
  if (built != arch)
    throw Error(ErrorKind::Usage, code.name, " was compiled for ", built,
                ", but the GPU is a ", arch);
}

} // namespace symtile

#endif // SYMTILE_RUNTIME_DRIVER_AMDCODEOBJECT_H
