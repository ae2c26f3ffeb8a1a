//===- Link.cpp - lld, in this process ------------------------------------===//

#include "lowering/codegen/Backend.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/raw_ostream.h"

#include <array>
#include <atomic>
#include <fcntl.h>
#include <mutex>
#include <poll.h>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

LLD_HAS_DRIVER(elf)

using namespace llvm;

static std::string pathOf(int descriptor) {
  return "/proc/self/fd/" + std::to_string(descriptor);
}

Expected<std::string> symtile::linkShared(StringRef object) {
  // lld keeps its state in globals. A link takes milliseconds, but a fatal
  // error gives up its thread with the lock held.
  static std::timed_mutex mutex;
  std::unique_lock lock(mutex, std::chrono::minutes(1));
  if (!lock)
    return createStringError(
        "lld: an earlier link never ended; restart the process");

  int input = memfd_create("symtile-object", MFD_CLOEXEC);
  if (input < 0)
    return errorCodeToError(errnoAsErrorCode());
  scope_exit closeInput([&] { close(input); });
  raw_fd_ostream(input, /*shouldClose=*/false) << object;

  // lld replaces a regular output file, but writes into a pipe.
  std::array<int, 2> output{};
  if (pipe2(output.data(), O_CLOEXEC | O_NONBLOCK) != 0)
    return errorCodeToError(errnoAsErrorCode());
  scope_exit closeOutput([&] { llvm::for_each(output, close); });
  // The reader cannot wait for end-of-file: a process that forks meanwhile
  // would keep the pipe open.
  std::string linked;
  std::atomic<bool> finished = false;
  std::thread reader([&] {
    std::array<char, 1 << 16> chunk{};
    for (bool isLast = false; !isLast;) {
      pollfd ready{output[0], POLLIN, 0};
      poll(&ready, 1, 1);
      isLast = finished;
      for (ssize_t size = 0;
           (size = read(output[0], chunk.data(), chunk.size())) > 0;)
        linked.append(chunk.data(), size);
    }
  });

  std::string errors, from = pathOf(input), to = pathOf(output[1]);
  raw_string_ostream errorStream(errors);
  lld::Result result =
      lld::lldMain({"ld.lld", "-shared", "--threads=1", "-z", "now",
                    from.c_str(), "-o", to.c_str()},
                   errorStream, errorStream, {{lld::Gnu, &lld::elf::link}});
  finished = true;
  reader.join();
  if (result.retCode != 0)
    return createStringError("lld: " + errors);
  return linked;
}
