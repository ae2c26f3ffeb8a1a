//===- CpuDevice.cpp - The CPU as a device --------------------------------===//

#include "runtime/SharedLibrary.h"
#include "runtime/Waiting.h"
#include "runtime/driver/CpuBlock.h"
#include "runtime/driver/CpuKernel.h"
#include "runtime/driver/Drivers.h"
#include "runtime/driver/Workers.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>

namespace symtile {
namespace {

class CpuEvent final : public Event {
public:
  void record(Stream stream) override { time = Clock::now(); }
  double secondsSince(Event &start) override {
    return Seconds(time - static_cast<CpuEvent &>(start).time).count();
  }

private:
  Clock::time_point time;
};

/// The loader knows a library by its path, and descriptors are reused. So each
/// load gets a path of its own, by spelling a serial number in "./" and "/".
std::string uniquePath(const MemoryFile &file) {
  static std::atomic<uint64_t> loads;
  while (true) {
    std::string path = "/proc/self/fd/";
    for (uint64_t serial = ++loads; serial; serial >>= 1)
      path += serial & 1 ? "./" : "/";
    path += std::to_string(file.descriptor());
    // Python's extension and libsymtile may be in one process, and count apart.
    void *taken = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
    if (!taken)
      return path;
    dlclose(taken);
  }
}

/// Serves code that the user calls directly. Each thread is then a grid of one
/// block of one thread.
const abi::CpuHost loneThreads = {
    .self = []() -> const abi::CpuThread * {
      thread_local uint32_t exchange;
      thread_local const abi::CpuThread self = {.thread = 0,
                                                .threads = 1,
                                                .waveSize = 1,
                                                .block = {0, 0, 0},
                                                .grid = {1, 1, 1},
                                                .shared = nullptr,
                                                .exchange = &exchange};
      return &self;
    },
    .syncBlock = [](uint32_t vote) -> uint32_t { return vote != 0; },
    .syncWave = [] {},
    .pause = [] { std::this_thread::yield(); },
    .nanoseconds = [] { return CpuBlock::host.nanoseconds(); },
};

class CpuDevice final : public Device {
public:
  CpuDevice() : Device(Platform::Cpu, 0) {
    arch = "cpu";
    computeUnits = static_cast<int>(countCores());
  }

  std::string identity() override { return arch; }

  uint64_t defaultHeapBytes(uint32_t sharers) override {
    // Only address space, of which every rank maps every rank's share.
    return std::min(uint64_t(32) << 30, (uint64_t(2) << 40) / sharers);
  }

  MemoryRef allocate(uint64_t bytes) override {
    if (bytes >= HugePageBytes)
      return mapAnonymous(roundUp(bytes, HugePageBytes), /*hugePages=*/true);
    void *start = std::aligned_alloc(128, roundUp(bytes, 128));
    if (!start)
      throw std::bad_alloc();
    return std::make_shared<Memory>(reinterpret_cast<uint64_t>(start), bytes,
                                    [=] { std::free(start); });
  }

  MemoryRef allocateArena(uint64_t bytes, abi::Arena arena) override {
    return mapAnonymous(bytes, /*hugePages=*/true);
  }

  MemoryRef allocateHost(uint64_t bytes) override {
    return mapAnonymous(bytes, /*hugePages=*/bytes >= HugePageBytes);
  }

  std::unique_ptr<Event> createEvent() override {
    return std::make_unique<CpuEvent>();
  }

  void copy(uint64_t to, uint64_t from, uint64_t bytes,
            Stream stream) override {
    if (bytes)
      std::memmove(reinterpret_cast<void *>(to),
                   reinterpret_cast<const void *>(from), bytes);
  }

  void fill(uint64_t to, uint8_t value, uint64_t bytes,
            Stream stream) override {
    if (bytes)
      std::memset(reinterpret_cast<void *>(to), value, bytes);
  }

  uint64_t findGlobal(void *module, const std::string &name) override {
    return reinterpret_cast<uint64_t>(dlsym(module, name.c_str()));
  }

  void adoptModule(void *module) override {
    auto *host =
        static_cast<const abi::CpuHost **>(dlsym(module, "symtile_cpu_host"));
    if (host && !*host)
      *host = &loneThreads;
  }

private:
  std::unique_ptr<Kernel> loadKernel(const CodeObject &code) override {
    // Kernels call libm without naming it as a dependency.
    [[maybe_unused]] static void *libm =
        dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
    if (!code.binary.starts_with("\177ELF"))
      throw Error(ErrorKind::Usage, code.name, " is not a CPU code object");
    MemoryFile file("symtile-kernel");
    file.resize(code.binary.size());
    code.binary.copy(file.map(0, code.binary.size())->as<char>(),
                     code.binary.size());
    SharedLibrary library({uniquePath(file)});
    abi::CpuEntry *entry = nullptr;
    library.bind(entry, "symtile_entry");
    const abi::CpuHost **host = nullptr;
    if (library.bindIfPresent(host, "symtile_cpu_host"))
      *host = &CpuBlock::host;
    auto kernel = std::make_unique<CpuKernel>(code, entry);
    kernel->module = library.native();
    return kernel;
  }
};

} // namespace

Driver openCpuDriver() {
  Driver driver;
  driver.devices.push_back(std::make_unique<CpuDevice>());
  return driver;
}

} // namespace symtile
