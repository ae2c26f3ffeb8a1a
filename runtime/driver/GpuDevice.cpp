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

std::pair<uint64_t, uint64_t> GpuDevice::allocationOf(uint64_t address) {
  RelaxedScope scope(*this);
  uint64_t base = 0;
  size_t bytes = 0;
  check(api.memGetAddressRange(&base, &bytes, address), "find an allocation");
  return {base, bytes};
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

int GpuDevice::exportDmaBuf(uint64_t address, uint64_t bytes,
                            uint64_t &offset) {
  constexpr int DmaBufHandle = 1;
  RelaxedScope scope(*this);
  int file = -1;
  int status = -1;
  offset = 0;
  if (api.getHandleForAddressRange)
    status =
        api.getHandleForAddressRange(&file, address, bytes, DmaBufHandle, 0);
  else if (api.portableExportDmaBuf)
    status = api.portableExportDmaBuf(address, bytes, &file, &offset);
  return status == 0 ? file : -1;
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

void GpuDevice::copyByEngine(uint64_t to, uint64_t from, uint64_t bytes,
                             Stream stream) {
  if (bytes == 0)
    return;
  RelaxedScope scope(*this);
  check(copyByEngineAsync(to, from, bytes, stream), "use a copy engine");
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
  GpuEvent(GpuDevice &device, unsigned flags) : device(device) {
    RelaxedScope scope(device);
    device.check(device.api.eventCreate(&handle, flags), "create an event");
  }
  GpuEvent(const GpuEvent &) = delete;
  GpuEvent &operator=(const GpuEvent &) = delete;
  ~GpuEvent() override { device.api.eventDestroy(handle); }

  void record(Stream stream) override {
    Scope scope(device);
    device.check(device.api.eventRecord(handle, stream), "record an event");
  }

  bool hasHappened() override {
    RelaxedScope scope(device);
    int status = device.api.eventQuery(handle);
    if (status != GpuApi::NotReady)
      device.check(status, "finish the work before an event");
    return status == 0;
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

  void *handle = nullptr;

private:
  GpuDevice &device;
};

std::unique_ptr<Event> GpuDevice::createEvent() {
  return std::make_unique<GpuEvent>(*this, 0);
}

std::unique_ptr<Event> GpuDevice::createUntimedEvent() {
  constexpr unsigned DisableTiming = 2;
  return std::make_unique<GpuEvent>(*this, DisableTiming);
}

void GpuDevice::follow(Stream stream, Event &event) {
  Scope scope(*this);
  check(api.streamWaitEvent(stream, static_cast<GpuEvent &>(event).handle, 0),
        "make a stream wait");
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

class GpuDevice::GpuKernel final : public Kernel {
public:
  GpuKernel(GpuDevice &device, const CodeObject &code)
      : Kernel(code), device(device), startsEarly(device.mayStartEarly(code)) {
    module = device.loadModule(code);
    device.check(
        device.api.moduleGetFunction(&function, module, code.symbol.c_str()),
        "find " + code.symbol);
    device.prepareFunction(function, code);
    device.check(device.api.occupancy(&blocksPerMultiprocessor, function,
                                      static_cast<int>(code.threads),
                                      code.sharedBytes),
                 "find a kernel's occupancy");
    blocksPerMultiprocessor =
        device.correctOccupancy(blocksPerMultiprocessor, function, code);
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
    if (int status = device.launchFunction(
            {function, launch.grid, code.threads, code.sharedBytes,
             launch.stream,
             extended ? extended->each() : launch.parameters.each(),
             startsEarly}))
      device.check(status, "launch " + code.name);
  }

  uint64_t residentBlocks(uint32_t sharers) const override {
    return std::max<uint64_t>(1, device.unitsForWaiting() *
                                     blocksPerMultiprocessor / sharers);
  }

private:
  GpuDevice &device;
  bool startsEarly;
  int blocksPerMultiprocessor = 0;
};

uint64_t GpuDevice::findGlobal(void *module, const std::string &name) {
  RelaxedScope scope(*this);
  uint64_t address = 0;
  size_t bytes = 0;
  int status = api.moduleGetGlobal(&address, &bytes, module, name.c_str());
  if (status == GpuApi::NotFound) {
    takeError(status);
    return 0;
  }
  check(status, "look for " + name);
  return address;
}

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
