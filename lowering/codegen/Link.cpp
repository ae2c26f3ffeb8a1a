//===- Link.cpp - lld, in this process ------------------------------------===//

#include "lowering/codegen/Backend.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/raw_ostream.h"

#include <mutex>
#include <sys/mman.h>
#include <unistd.h>

LLD_HAS_DRIVER(elf)

using namespace llvm;

Expected<std::string> symtile::linkShared(StringRef object) {
  int input = memfd_create("symtile-object", MFD_CLOEXEC);
  if (input < 0)
    return errorCodeToError(errnoAsErrorCode());
  scope_exit closeInput([&] { close(input); });
  raw_fd_ostream(input, /*shouldClose=*/false) << object;
  std::string path = "/proc/self/fd/" + std::to_string(input);

  // lld keeps its state in globals.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  std::string linked, errors;
  raw_string_ostream linkedStream(linked), errorStream(errors);
  lld::Result result = lld::lldMain(
      {"ld.lld", "-shared", "--threads=1", "-z", "now", path.c_str(), "-o", "-"},
      linkedStream, errorStream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0)
    return createStringError("lld: " + errors);
  return linked;
}
