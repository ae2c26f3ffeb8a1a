//===- Device.h - One interface to the CPU, CUDA and HIP --------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_DRIVER_DEVICE_H
#define SYMTILE_RUNTIME_DRIVER_DEVICE_H

#include "runtime/Memory.h"
#include "runtime/device/Abi.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace symtile {

enum class Platform { Cpu, Cuda, Hip };

/// The driver's own handle. Null is the default stream, and the CPU's only one.
using Stream = void *;

using Grid = std::array<uint32_t, 3>;

/// How to describe a matrix to sm_90's TMA, given a launch's arguments. These
/// are counted from 0, without the hidden state.
struct TensorMap {
  /// The argument that holds the address.
  uint32_t pointer;
  /// 1, 2 or 4.
  uint32_t elementBytes;
  /// In elements, with columns contiguous. A negative field stands for the
  /// signed argument number `~field`.
  int64_t rows, columns, stride;
  /// What one copy moves. A row of it, 32, 64 or 128 bytes, is the swizzle.
  uint32_t boxRows, boxColumns;

  auto operator<=>(const TensorMap &) const = default;
};

/// A compiled kernel, as plain data.
struct CodeObject {
  std::string symbol;
  std::string binary;
  uint32_t threads = 1;
  uint32_t waveSize = 1;
  uint32_t sharedBytes = 0;
  bool communicates = false;
  bool waits = false;
  /// What errors call it.
  std::string name = symbol;
  /// Each is one more parameter, by value, after the ordinary ones.
  std::vector<TensorMap> tensorMaps = {};
  /// What errors about those call the arguments.
  std::vector<std::string> argumentNames = {};
  /// For another compiler's code: the global through which it finds its State.
  std::string stateGlobal = {};
  /// The address of that State, since each one needs a module of its own.
  uint64_t boundState = 0;
  /// What ptxas made of `binary`, which spares the driver that work.
  std::string assembled = {};

  auto operator<=>(const CodeObject &) const = default;
};

/// A kernel's parameters, each at its natural alignment.
class Parameters {
public:
  static constexpr uint32_t MaxCount = 512;

  Parameters() {} // NOLINT: user-provided, so that the buffers are not zeroed
  Parameters(const Parameters &) = delete;
  Parameters &operator=(const Parameters &) = delete;

  /// `size` is 1, 2, 4 or 8.
  void add(const void *value, uint32_t size) {
    if (count == MaxCount)
      refuse();
    used = (used + size - 1) & ~(size - 1);
    sizes[count] = static_cast<uint8_t>(size);
    pointers[count++] = std::memcpy(bytes + used, value, size);
    used += size;
  }
  template <typename T>
  void add(T value) {
    add(&value, sizeof(T));
  }

  const void *packed() const { return bytes; }
  void *const *each() const { return pointers; }
  uint32_t size() const { return count; }
  /// A parameter's bits, sign-extended.
  int64_t integer(uint32_t index) const;

  /// The memory of the array that a parameter points into.
  struct Extent {
    uint32_t parameter;
    uint64_t address, bytes;
  };
  /// Only for the race checker.
  std::vector<Extent> extents;

private:
  [[noreturn]] static void refuse();

  alignas(16) std::byte bytes[MaxCount * 8];
  void *pointers[MaxCount];
  uint8_t sizes[MaxCount];
  uint32_t used = 0;
  uint32_t count = 0;
};

struct Launch {
  Grid grid;
  const Parameters &parameters;
  Stream stream = nullptr;
  /// How many ranks divide the device among them.
  uint32_t sharers = 1;
  /// The word that ends the kernel's waits. A launch that runs on the calling
  /// thread sets it when it is interrupted.
  uint32_t *abort = nullptr;
};

/// A loaded code object. It stays loaded, since a graph may refer to it.
class Kernel {
public:
  virtual ~Kernel() = default;

  /// On the CPU this runs the kernel to its end.
  virtual void launch(const Launch &launch) const = 0;
  /// How many blocks of one rank are sure to be resident together.
  virtual uint64_t residentBlocks(uint32_t sharers) const = 0;
  /// How many of those make progress at the same time.
  virtual uint64_t parallelBlocks(uint32_t sharers) const {
    return residentBlocks(sharers);
  }

  const CodeObject &code;
  /// The driver's handles. On the CPU the first is dlopen's.
  void *module = nullptr;
  void *function = nullptr;

protected:
  explicit Kernel(const CodeObject &code) : code(code) {}
};

/// A point in a stream's time.
class Event {
public:
  virtual ~Event() = default;
  virtual void record(Stream stream) = 0;
  /// Whether the stream has reached the last `record`.
  virtual bool hasHappened() { return true; }
  /// Waits for both events.
  virtual double secondsSince(Event &start) = 0;
};

/// Devices live as long as the process, and every method is thread-safe.
class Device {
public:
  virtual ~Device() = default;

  bool isHost() const { return platform == Platform::Cpu; }
  /// The rest is room for kernels that do not wait, such as the proxy's.
  uint64_t unitsForWaiting() const {
    return computeUnits - std::max(1, computeUnits / 32);
  }
  /// The same in every process that uses this device.
  virtual std::string identity() = 0;
  virtual uint64_t defaultHeapBytes(uint32_t sharers) = 0;

  virtual MemoryRef allocate(uint64_t bytes) = 0;
  virtual MemoryRef allocateArena(uint64_t bytes, abi::Arena arena) = 0;
  /// Zeroed host memory, which the device reaches at the same address.
  virtual MemoryRef allocateHost(uint64_t bytes) = 0;
  /// The start and size of the allocation around an address. GPUs only.
  virtual std::pair<uint64_t, uint64_t> allocationOf(uint64_t address);
  /// Names an arena to other processes. GPUs only.
  virtual std::string exportArena(const Memory &arena);
  virtual MemoryRef importArena(const std::string &handle, uint64_t bytes);
  /// A dma-buf for a NIC, in which the range starts at `offset`; or -1.
  virtual int exportDmaBuf(uint64_t address, uint64_t bytes, uint64_t &offset) {
    return -1;
  }
  /// Lets kernels here reach the memory of another device of this process.
  virtual void enableAccessTo(Device &peer) {}

  /// A stream that does not wait for the default one.
  virtual std::shared_ptr<void> acquireStream() { return nullptr; }
  virtual bool isIdle(Stream stream) { return true; }
  /// Nonzero, and unique, while the stream records a graph.
  virtual uint64_t captureId(Stream stream) { return 0; }
  virtual std::unique_ptr<Event> createEvent() = 0;
  /// Polls, so that it holds no lock of the driver's and can be interrupted.
  void wait(Stream stream);

  /// In stream order, between any two of host and device memory. Host memory
  /// must stay until the stream has been waited for.
  virtual void copy(uint64_t to, uint64_t from, uint64_t bytes,
                    Stream stream) = 0;
  virtual void fill(uint64_t to, uint8_t value, uint64_t bytes,
                    Stream stream) = 0;

  /// Loads each distinct code object once, and completely.
  const Kernel &load(const CodeObject &code);
  /// Null unless `load` has nothing left to do.
  const Kernel *findLoaded(const CodeObject &code);

  /// The address of a variable of a hipModule_t, a CUmodule or what dlopen
  /// returned; zero if it has none of that name.
  virtual uint64_t findGlobal(void *module, const std::string &name) = 0;
  /// Gives a module that the caller loaded what the device library needs here.
  virtual void adoptModule(void *module) {}

  /// Freeing GPU memory waits for every kernel on the device, which deadlocks
  /// if one of them is waiting for the caller. So memory that is let go of is
  /// only set aside, and freed here unless a hold forbids it.
  void freeSetAside();
  bool mayFree();
  [[nodiscard]] std::shared_ptr<void> holdFrees();

  const Platform platform;
  const int ordinal;
  /// "cpu", "sm_90", "gfx942" and so on.
  std::string arch;
  /// On the CPU, the cores that this process may use.
  int computeUnits = 0;

protected:
  Device(Platform platform, int ordinal)
      : platform(platform), ordinal(ordinal) {}

  virtual std::unique_ptr<Kernel> loadKernel(const CodeObject &code) = 0;
  void setAside(std::function<void()> free);

private:
  std::mutex loading;
  std::mutex kernelsMutex;
  std::map<CodeObject, std::unique_ptr<Kernel>> kernels;

  std::mutex freeing;
  std::mutex asideMutex;
  std::vector<std::function<void()>> aside;
  unsigned holds = 0;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_DRIVER_DEVICE_H
