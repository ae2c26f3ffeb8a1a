//===- GpuDevice.cpp - What the CUDA and HIP drivers share ----------------===//

#include "runtime/driver/GpuDevice.h"
#include "runtime/Error.h"
#include "runtime/Waiting.h"

#include <algorithm>
#include <optional>

namespace symtile {

/// Makes a device current, and leaves the caller's choice as it was.
class GpuDevice::Scope {
public:
  explicit Scope(GpuDevice &device)
      : device(device), previous(device.enter()) {}
  Scope(const Scope &) = delete;
  Scope &operator=(const Scope &) = delete;
  ~Scope() { device.leave(previous); }

protected:
  GpuDevice &device;

private:
  intptr_t previous;
};

/// Also permits the calls that would otherwise spoil a graph capture, whether
/// it is this thread's or another's.
class GpuDevice::RelaxedScope : Scope {
public:
  explicit RelaxedScope(GpuDevice &device) : Scope(device) {
    device.api.exchangeCaptureMode(&mode);
  }
  RelaxedScope(const RelaxedScope &) = delete;
  RelaxedScope &operator=(const RelaxedScope &) = delete;
  ~RelaxedScope() { device.api.exchangeCaptureMode(&mode); }

private:
  static constexpr int CaptureModeRelaxed = 2;
  int mode = CaptureModeRelaxed;
};

void GpuDevice::check(int status, std::string_view action) {
  if (status != 0)
    throw Error(ErrorKind::System, "cannot ", action, " on GPU ", ordinal, ": ",
                takeError(status));
}

std::string GpuDevice::identity() {
  char id[64] = {};
  check(api.deviceGetPciBusId(id, sizeof(id) - 1, ordinal), "read the bus id");
  return id;
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

uint64_t GpuDevice::defaultHeapBytes(uint32_t sharers) {
  RelaxedScope scope(*this);
  size_t free = 0;
  size_t total = 0;
  check(api.memGetInfo(&free, &total), "measure free memory");
  uint64_t share = free / 3 / sharers / HugePageBytes * HugePageBytes;
  return std::clamp(share, HugePageBytes, uint64_t(4) << 30);
}

MemoryRef GpuDevice::own(int status, uint64_t address, uint64_t bytes,
                         int (*free)(uint64_t)) {
  if (status == GpuApi::OutOfMemory)
    throw Error(ErrorKind::OutOfMemory, "cannot allocate ", bytes,
                " bytes for GPU ", ordinal, ": ", takeError(status));
  check(status, "obtain memory");
  return std::make_shared<Memory>(address, bytes, [=, this] {
    setAside([=, this] {
      RelaxedScope scope(*this);
      check(free(address), "free memory");
    });
  });
}

MemoryRef GpuDevice::allocate(uint64_t bytes) {
  RelaxedScope scope(*this);
  uint64_t address = 0;
  int status = api.memAlloc(&address, bytes);
  return own(status, address, bytes, api.memFree);
}

MemoryRef GpuDevice::allocateArena(uint64_t bytes, abi::Arena arena) {
  if (arena == abi::Cached)
    return allocate(bytes);
  RelaxedScope scope(*this);
  uint64_t address = 0;
  int status = allocateUncached(&address, bytes);
  return own(status, address, bytes, api.memFree);
}

MemoryRef GpuDevice::allocateHost(uint64_t bytes) {
  RelaxedScope scope(*this);
  uint64_t address = 0;
  int status = api.hostAlloc(&address, bytes, hostAllocFlags);
  MemoryRef memory = own(status, address, bytes, api.hostFree);
  std::memset(memory->as<void>(), 0, bytes);
  return memory;
}

std::string GpuDevice::exportArena(const Memory &arena) {
  RelaxedScope scope(*this);
  GpuApi::IpcHandle handle{};
  check(api.ipcGetHandle(&handle, arena.address),
        "share the heap with other processes");
  return {handle.bytes, sizeof(handle.bytes)};
}

MemoryRef GpuDevice::importArena(const std::string &handle, uint64_t bytes) {
  constexpr unsigned LazyEnablePeerAccess = 1;
  RelaxedScope scope(*this);
  GpuApi::IpcHandle raw{};
  handle.copy(raw.bytes, sizeof(raw.bytes));
  uint64_t address = 0;
  check(api.ipcOpenHandle(&address, raw, LazyEnablePeerAccess),
        "map the heap of another process");
  return own(0, address, bytes, api.ipcCloseHandle);
}

void GpuDevice::enableAccessTo(Device &peer) {
  if (&peer == this)
    return;
  RelaxedScope scope(*this);
  int can = 0;
  check(api.deviceCanAccessPeer(&can, ordinal, peer.ordinal),
        "ask about peer access");
  if (!can)
    throw Error(ErrorKind::Usage, "GPU ", ordinal,
                " has no peer access to GPU ", peer.ordinal);
  int status = enablePeer(static_cast<GpuDevice &>(peer));
  if (status == GpuApi::PeerAccessAlreadyEnabled)
    takeError(status);
  else
    check(status, "enable peer access");
}

void GpuDevice::copy(uint64_t to, uint64_t from, uint64_t bytes,
                     Stream stream) {
  if (bytes == 0)
    return;
  RelaxedScope scope(*this);
  check(copyAsync(to, from, bytes, stream), "copy memory");
}

void GpuDevice::fill(uint64_t to, uint8_t value, uint64_t bytes,
                     Stream stream) {
  if (bytes == 0)
    return;
  RelaxedScope scope(*this);
  check(api.memsetAsync(to, value, bytes, stream), "fill memory");
}

//===----------------------------------------------------------------------===//
// Streams and events
//===----------------------------------------------------------------------===//

std::shared_ptr<void> GpuDevice::acquireStream() {
  constexpr unsigned NonBlocking = 1;
  std::scoped_lock lock(streamsMutex);
  Stream stream = nullptr;
  if (spareStreams.empty()) {
    RelaxedScope scope(*this);
    check(api.streamCreate(&stream, NonBlocking), "create a stream");
  } else {
    stream = spareStreams.back();
    spareStreams.pop_back();
  }
  // Reused, never destroyed: torch's allocator remembers the streams it saw.
  return {stream, [this](Stream spare) {
            std::scoped_lock lock(streamsMutex);
            spareStreams.push_back(spare);
          }};
}

bool GpuDevice::isIdle(Stream stream) {
  RelaxedScope scope(*this);
  int status = api.streamQuery(stream);
  if (status == GpuApi::NotReady)
    return false;
  check(status, "finish the work of a stream");
  return true;
}

uint64_t GpuDevice::captureId(Stream stream) {
  if (!stream)
    return 0;
  Scope scope(*this);
  int status = 0;
  unsigned long long id = 0;
  check(getCaptureInfo(stream, &status, &id), "ask about graph capture");
  return status == 0 ? 0 : id + 1;
}

class GpuDevice::GpuEvent final : public Event {
public:
  explicit GpuEvent(GpuDevice &device) : device(device) {
    RelaxedScope scope(device);
    device.check(device.api.eventCreate(&handle, 0), "create an event");
  }
  GpuEvent(const GpuEvent &) = delete;
  GpuEvent &operator=(const GpuEvent &) = delete;
  ~GpuEvent() override { device.api.eventDestroy(handle); }

  void record(Stream stream) override {
    Scope scope(device);
    device.check(device.api.eventRecord(handle, stream), "record an event");
  }

  double secondsSince(Event &start) override {
    RelaxedScope scope(device);
    void *first = static_cast<GpuEvent &>(start).handle;
    for (void *event : {first, handle})
      for (Backoff backoff; device.api.eventQuery(event) == GpuApi::NotReady;)
        backoff.pause();
    float milliseconds = 0;
    device.check(device.api.eventElapsedTime(&milliseconds, first, handle),
                 "time two events");
    return milliseconds * 1e-3;
  }

private:
  GpuDevice &device;
  void *handle = nullptr;
};

std::unique_ptr<Event> GpuDevice::createEvent() {
  return std::make_unique<GpuEvent>(*this);
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

class GpuDevice::GpuKernel final : public Kernel {
public:
  GpuKernel(GpuDevice &device, const CodeObject &code)
      : Kernel(code), device(device), function(device.loadFunction(code)) {
    device.check(device.api.occupancy(&blocksPerMultiprocessor, function,
                                      static_cast<int>(code.threads),
                                      code.sharedBytes),
                 "find a kernel's occupancy");
  }

  void launch(const Launch &launch) const override {
    auto [x, y, z] = launch.grid;
    if (y > 65535 || z > 65535 ||
        uint64_t(x) * code.threads > device.maxThreadsAlongX)
      throw Error(
          ErrorKind::Usage, "the grid (", x, ", ", y, ", ", z,
          ") is too large for ", device.arch, ", whose limit is (",
          std::min<uint64_t>(device.maxThreadsAlongX / code.threads, INT32_MAX),
          ", 65535, 65535)");
    Scope scope(device);
    std::optional<ParametersWithMaps> extended;
    if (!code.tensorMaps.empty())
      extended.emplace(code, launch.parameters,
                       device.api.tensorMapEncodeTiled);
    if (int status = device.api.launchKernel(
            function, x, y, z, code.threads, 1, 1, code.sharedBytes,
            launch.stream,
            extended ? extended->each() : launch.parameters.each(), nullptr))
      device.check(status, "launch " + code.name);
  }

  uint64_t residentBlocks(uint32_t sharers) const override {
    // The rest is room for kernels that do not wait, such as the proxy's.
    int all = device.multiprocessors;
    uint64_t usable = all - std::max(1, all / 32);
    return std::max<uint64_t>(1, usable * blocksPerMultiprocessor / sharers);
  }

private:
  GpuDevice &device;
  void *function;
  int blocksPerMultiprocessor = 0;
};

std::unique_ptr<Kernel> GpuDevice::loadKernel(const CodeObject &code) {
  if (code.sharedBytes > static_cast<uint32_t>(maxSharedBytes))
    throw Error(ErrorKind::Usage, code.name, " needs ", code.sharedBytes,
                " bytes of shared memory, and ", arch, " has ", maxSharedBytes,
                "; use smaller tiles");
  if (code.threads > 1024)
    throw Error(ErrorKind::Usage, code.name, " has ", code.threads,
                " threads a block, and the limit is 1024; lower num_warps");
  RelaxedScope scope(*this);
  return std::make_unique<GpuKernel>(*this, code);
}

} // namespace symtile
