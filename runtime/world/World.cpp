//===- World.cpp - One rank's view of its world ---------------------------===//

#include "runtime/world/World.h"
#include "runtime/driver/Drivers.h"

#include <algorithm>

namespace symtile {

/// The barrier's signals come before the heap, in the uncached arena.
static constexpr uint64_t ReservedBytes = abi::MaxRanks * sizeof(uint64_t);
static constexpr uint64_t MaxHeapBytes = uint64_t(1) << 46;
/// Starting a process may take far longer than any later wait should.
static constexpr Seconds MinSetUpTimeout{60};

template <typename T>
static uint64_t addressOf(const T *pointer) {
  return reinterpret_cast<uint64_t>(pointer);
}

/// Splits "head\0rest", leaving the rest.
static std::string takeField(std::string &value) {
  size_t end = value.find('\0');
  std::string head = value.substr(0, end);
  value.erase(0, end + 1);
  return head;
}

/// Takes the first field of every value, and throws unless they are alike.
static void requireAlike(std::vector<std::string> &values,
                         const std::string &about) {
  std::string first = takeField(values[0]);
  for (size_t rank = 1; rank < values.size(); ++rank)
    if (std::string other = takeField(values[rank]); other != first)
      throw Error(ErrorKind::Peer, "ranks disagree on ", about, ": rank 0 has ",
                  first, ", but rank ", rank, " has ", other);
}

//===----------------------------------------------------------------------===//
// Setting up and closing
//===----------------------------------------------------------------------===//

static Device &chooseDevice(int rank, const WorldOptions &options) {
  Device &device =
      openDevice(options.target,
                 options.device.value_or(rank % countDevices(options.target)));
  device.freeSetAside();
  return device;
}

World::World(std::shared_ptr<Job> job, int rank, const WorldOptions &options)
    : Context(options.target, chooseDevice(rank, options), options.timeout),
      job(std::move(job)), holdOnFrees(device.holdFrees()) {
  state->rank = rank;
  state->worldSize = this->job->size();
  monitor = std::make_unique<Monitor>(*this->job, rank, [this] { watch(); });
  try {
    if (this->job->hasThreads() && size() > 1)
      ownStream = device.acquireStream();
    agree(options);
    openArena(abi::Uncached);
    state->barrierSignals = state->arenaBase[abi::Uncached];
    fillNow(state->barrierSignals, ReservedBytes, std::string(1, 0), stream());
    int group = options.mappedGroup > 0 ? options.mappedGroup : size();
    for (int peer = 0; peer < size(); ++peer) {
      state->mapped[peer] = peer / group == rank / group;
      if (!state->mapped[peer])
        state->peerOffset[abi::Uncached][peer] = 0;
    }
    if (group < size()) {
      ring = device.allocateHost(sizeof(abi::Ring));
      state->ring = ring->address;
      startProxy();
    }
    upload(0, sizeof(abi::State));
    setUp("");
  } catch (const std::exception &error) {
    fail(concat(name(), " could not start: ", error.what()));
    shutDown();
    throw;
  }
}

std::vector<std::string> World::setUp(const std::string &value) {
  return job->allGather(rank(), value, std::max(timeout, MinSetUpTimeout),
                        "the world's set-up");
}

void World::agree(const WorldOptions &options) {
  if (options.heapBytes &&
      (*options.heapBytes == 0 || *options.heapBytes > MaxHeapBytes))
    throw Error(ErrorKind::Usage, "heap_bytes must be from 1 to ", MaxHeapBytes,
                ", not ", *options.heapBytes);
  std::string heap = options.heapBytes ? concat(*options.heapBytes) : "default";
  std::vector<std::string> all =
      setUp(concat(target, '\0', heap, '\0', options.mappedGroup, '\0',
                   device.identity(), '\0', device.ordinal));
  for (const char *setting : {"the target", "heap_bytes", "proxy"})
    requireAlike(all, setting);

  sharers = 0;
  std::string identity = device.identity();
  for (std::string &peer : all) {
    std::string peerIdentity = takeField(peer);
    if (!job->hasThreads()) {
      sharers += peerIdentity == identity;
      continue;
    }
    Device &other = openDevice(target, std::stoi(peer));
    sharers += &other == &device;
    device.enableAccessTo(other);
  }
  if (job->hasThreads() && !device.isHost()) {
    turnstile = &job->turnstile();
    turnstile->sit(rank(), device, stream(), timeout,
                   [&job = *job] { return job.hasFailed(); });
  }

  // Every rank measures before any allocates.
  capacity = MaxHeapBytes;
  for (const std::string &offer : setUp(concat(
           options.heapBytes ? roundUp(*options.heapBytes, Heap::Alignment)
                             : device.defaultHeapBytes(sharers))))
    capacity = std::min<uint64_t>(capacity, std::stoull(offer));
}

void World::openArena(abi::Arena arena) {
  uint64_t bytes = roundUp(ReservedBytes + capacity, HugePageBytes);
  bool inJobFile = device.isHost() && !job->hasThreads();
  MemoryRef mine;
  std::string refusal;
  try {
    mine = inJobFile ? job->mapHostArenas(arena, bytes)
                     : device.allocateArena(bytes, arena);
  } catch (const Error &error) {
    if (error.kind != ErrorKind::OutOfMemory)
      throw;
    refusal = error.what();
  }
  std::string handle;
  if (job->hasThreads())
    job->offerArena(rank(), mine);
  else if (mine && !inJobFile)
    handle = device.exportArena(*mine);

  std::vector<std::string> handles = setUp(refusal + '\0' + handle);
  for (int peer = 0; peer < size(); ++peer)
    if (refusal = takeField(handles[peer]); !refusal.empty())
      throw Error(ErrorKind::OutOfMemory, "rank ", peer,
                  " has no room for its symmetric heap: ", refusal,
                  "; lower heap_bytes, which is ", capacity);

  std::vector<MemoryRef> all(size());
  for (int peer = 0; peer < size(); ++peer) {
    if (inJobFile)
      all[peer] = std::make_shared<Memory>(mine->address + peer * bytes, bytes,
                                           [mine] {});
    else if (job->hasThreads())
      all[peer] = job->offeredArena(peer);
    else
      all[peer] =
          peer == rank() ? mine : device.importArena(handles[peer], bytes);
  }
  uint64_t base = all[rank()]->address;
  state->arenaBase[arena] = base;
  arenaBytes[arena] = bytes;
  for (int peer = 0; peer < size(); ++peer)
    if (!usesProxy() || state->mapped[peer])
      state->peerOffset[arena][peer] =
          static_cast<int64_t>(all[peer]->address - base);
  arenas[arena] = std::move(all);
  heaps[arena] = Heap(ReservedBytes, ReservedBytes + capacity);
}

void World::startProxy() {
  proxy.reset();
  proxy = std::make_unique<Proxy>(
      *ring->as<abi::Ring>(), createMappedTransport(device, arenas),
      [this](const std::string &why) { fail(concat(name(), ": ", why)); });
}

void World::shutDown() {
  closed = true;
  if (turnstile)
    turnstile->leave(rank());
  proxy.reset();
  monitor.reset();
  holdOnFrees.reset();
}

void World::close() {
  if (closed)
    return;
  try {
    waitForLaunches();
  } catch (const std::exception &error) {
    fail(concat(name(), " could not finish its kernels: ", error.what()));
    shutDown();
    throw;
  }
  // Peers must hear of a fault before they see this rank leave.
  if (reports.fault())
    fail(ownFault().what());
  shutDown();
  if (!isNeeded())
    arenas = {};
  flushPrints();
  throwOwnFault();
  if (!job->hasFailed())
    throwMisuse();
}

World::~World() {
  if (closed)
    return;
  reports.abort();
  try {
    waitForLaunches();
  } catch (const std::exception &error) {
    fail(concat(name(), " could not finish its kernels: ", error.what()));
  }
  shutDown();
}

bool World::isNeeded() const {
  return !device.isHost() && !job->hasThreads() && !job->isOver();
}

void World::requireOpen() const {
  if (closed)
    throw Error(ErrorKind::Usage, "the world is closed");
}

std::string World::name() const { return concat("rank ", rank()); }

//===----------------------------------------------------------------------===//
// Failure
//===----------------------------------------------------------------------===//

void World::fail(const std::string &message) {
  job->fail(rank(), message);
  reports.abort();
}

void World::watch() {
  // One tick later, the other waits that timed out have named their ranks.
  if (faultSeen && !job->hasFailed())
    fail(ownFault().what());
  faultSeen = reports.fault() != nullptr;
  job->noticeDeaths();
  if (job->hasFailed())
    reports.abort();
}

Error World::ownFault() const {
  std::string about;
  if (std::vector<int> late = reports.lateRanks(size()); !late.empty())
    about += "; late: " + nameRanks(late);
  std::vector<int> gone;
  for (int peer = 0; peer < size(); ++peer)
    if (peer != rank() && job->hasLeft(peer))
      gone.push_back(peer);
  // After a failure, ranks leave as its effect and not as its cause.
  if (std::optional<Job::Failure> failure = job->failure()) {
    Error error = describeFault(*reports.fault(), about);
    if (error.kind != ErrorKind::Peer)
      return error;
    if (failure->rank == rank())
      return Error(error.kind, failure->message);
    return Error(error.kind, error.what(), ". Before that, ", failure->message);
  }
  if (!gone.empty())
    about += "; " + nameRanks(gone) + " had left the world";
  return describeFault(*reports.fault(), about);
}

void World::throwOwnFault() {
  if (!reports.fault() || faultThrown.exchange(true))
    return;
  Error error = ownFault();
  fail(error.what());
  throw Error(error);
}

void World::report() {
  if (closed || (!reports.hasNews() && !job->hasFailed()))
    return;
  if (reports.fault() && !faultThrown)
    waitForLaunches();
  flushPrints();
  throwOwnFault();
  if (std::optional<Job::Failure> failure = job->failure()) {
    reports.abort();
    throw Error(ErrorKind::Peer, describeFailure(*failure));
  }
  // A misuse waits for a synchronisation. Thrown from a launch, it would tear a
  // sequence of kernels that the peers go on to finish.
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

std::shared_ptr<void> World::announceCompiling() {
  if (!turnstile)
    return nullptr;
  turnstile->setCompiling(rank(), true);
  return {this, [this](void *) { turnstile->setCompiling(rank(), false); }};
}

const Kernel &World::load(const CodeObject &code) {
  if (const Kernel *kernel = device.findLoaded(code))
    return *kernel;
  std::unique_lock<std::mutex> idle;
  if (turnstile) {
    turnstile->beforeLoad(rank());
    if (usesProxy())
      idle = turnstile->lockIdle(rank());
  } else if (usesProxy()) {
    waitForLaunches();
  }
  return device.load(code);
}

void World::submit(const Kernel &kernel, const Launch &launch) {
  requireOpen();
  if (!turnstile) {
    try {
      kernel.launch(launch);
    } catch (...) {
      if (*launch.abort)
        fail(concat(name(), " was stopped in ", kernel.code.name));
      throw;
    }
    return;
  }
  bool spins = kernel.code.waits && !device.captureId(launch.stream);
  if (spins)
    turnstile->beforeWaitingLaunch(rank());
  std::unique_lock<std::mutex> gate;
  if (usesProxy())
    gate = turnstile->lockLaunches();
  kernel.launch(launch);
  if (spins)
    turnstile->afterWaitingLaunch(rank());
}

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

std::vector<std::string> World::allGather(const std::string &operation,
                                          const std::string &value) {
  requireOpen();
  if (job->hasFailed() || reports.fault())
    report();
  if (turnstile)
    turnstile->enterCollective(rank());
  std::string number = concat("collective number ", ++collectives);
  std::vector<std::string> values =
      job->allGather(rank(), operation + '\0' + value, timeout,
                     concat(number, ", ", operation));
  requireAlike(values, number);
  return values;
}

void World::reclaim(const std::vector<std::string> &announced) {
  for (const std::string &places : announced) {
    for (size_t at = 0; at < places.size(); at += sizeof(uint64_t)) {
      uint64_t place = 0;
      std::memcpy(&place, &places[at], sizeof(place));
      if (++dropCounts[place] < size())
        continue;
      dropCounts.erase(place);
      heaps[place % abi::NumArenas].free(place / abi::NumArenas);
    }
  }
}

MemoryRef World::allocate(const Request &request, Stream stream) {
  requireOpen();
  // Taken before the wait, so no kernel that uses these blocks still runs.
  std::vector<uint64_t> dropped;
  {
    std::scoped_lock lock(drops->mutex);
    dropped = drops->places;
  }
  synchronize(stream);
  reclaim(allGather(request.description,
                    {reinterpret_cast<const char *>(dropped.data()),
                     dropped.size() * sizeof(uint64_t)}));
  {
    std::scoped_lock lock(drops->mutex);
    drops->places.erase(drops->places.begin(),
                        drops->places.begin() + std::ssize(dropped));
  }

  abi::Arena arena = request.arena;
  if (arenas[arena].empty()) {
    openArena(arena);
    upload(offsetof(abi::State, arenaBase), sizeof(state->arenaBase));
    upload(offsetof(abi::State, peerOffset), sizeof(state->peerOffset));
    if (proxy)
      startProxy();
  }
  Heap &heap = heaps[arena];
  std::optional<Heap::Block> block = heap.allocate(request.bytes);
  if (!block)
    throw Error(ErrorKind::OutOfMemory,
                "the symmetric heap is out of memory: ", request.description,
                " needs ", request.bytes, " bytes, but ", heap.usedBytes(),
                " of ", capacity, " are in use and the largest gap is ",
                heap.largestGap(),
                "; drop arrays on every rank, or raise heap_bytes");

  MemoryRef home = arenas[arena][rank()];
  uint64_t place = block->offset * abi::NumArenas + arena;
  auto memory =
      std::make_shared<Memory>(home->address + block->offset, request.bytes,
                               [home, place, drops = drops] {
                                 std::scoped_lock lock(drops->mutex);
                                 drops->places.push_back(place);
                               });
  if (request.contents) {
    copyNow(memory->address, addressOf(request.contents), request.bytes,
            stream);
  } else if (!request.element.empty()) {
    // Fresh host pages are zero already, and should stay uncommitted.
    bool zero = request.element.find_first_not_of('\0') == std::string::npos;
    fillNow(memory->address,
            zero && device.isHost() ? block->dirtyBytes : request.bytes,
            request.element, stream);
  }
  // No rank may put into the block before all have filled it.
  job->allGather(
      rank(), "", timeout,
      concat("collective number ", collectives, ", ", request.description));
  return memory;
}

//===----------------------------------------------------------------------===//
// Hooks for tests
//===----------------------------------------------------------------------===//

void World::presetTickets(uint64_t ticket) {
  if (!ring)
    throw Error(ErrorKind::Usage, "this world has no command ring");
  synchronize(stream());
  proxy.reset();
  ring->as<abi::Ring>()->completed = ring->as<abi::Ring>()->retired = ticket;
  state->nextTicket = ticket;
  upload(offsetof(abi::State, nextTicket), sizeof(ticket));
  startProxy();
}

void World::presetBarrierEpoch(uint64_t epoch) {
  synchronize(stream());
  setUp("");
  state->barrierEpoch = epoch;
  upload(offsetof(abi::State, barrierEpoch), sizeof(epoch));
  fillNow(state->barrierSignals, ReservedBytes,
          {reinterpret_cast<const char *>(&epoch), sizeof(epoch)}, stream());
  setUp("");
}

uint64_t World::outstandingTickets() {
  if (!ring)
    return 0;
  uint64_t next = 0;
  copyNow(addressOf(&next), stateAddress() + offsetof(abi::State, nextTicket),
          sizeof(next), stream());
  return next - std::atomic_ref(ring->as<abi::Ring>()->completed).load();
}

} // namespace symtile
