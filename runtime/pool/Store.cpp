//===- Store.cpp - The tiers of one process -------------------------------===//

#include "runtime/pool/Store.h"
#include "runtime/link/Secret.h"
#include "runtime/pool/Checksum.h"

#include <algorithm>

using namespace std::chrono_literals;

namespace symtile::pool {

static constexpr uint64_t DramUnit = 64;
/// What is written to the SSD in one go, at most.
static constexpr size_t SpillEntries = 64;
static constexpr uint64_t SpillBytes = uint64_t(16) << 20;

/// Calls `visit(position, offset, bytes)` for the runs, of at most `limit`
/// bytes, that hold a value's bytes from `first` up to `last`.
template <typename Visit>
static void forEachRun(const Extents &extents, uint64_t first, uint64_t last,
                       uint64_t limit, Visit visit) {
  uint64_t start = 0;
  for (Extent extent : extents.all()) {
    for (uint64_t end = std::min(last, start + extent.bytes); first < end;) {
      uint64_t bytes = std::min(end - first, limit);
      visit(first, extent.offset + first - start, bytes);
      first += bytes;
    }
    start += extent.bytes;
  }
}

static void addPieces(std::vector<DataFile::Piece> &pieces, size_t value,
                      const Extents &extents, uint64_t valueBytes) {
  forEachRun(extents, 0, valueBytes, DataFile::MaxPieceBytes,
             [&](uint64_t position, uint64_t offset, uint64_t bytes) {
               pieces.push_back({value, position, offset, bytes});
             });
}

struct Store::Write {
  Entry *entry;
  Extents extents;
  int error = 0;
};

struct Store::Read {
  Request *request;
  Entry *entry;
  Source tier;
  bool isIntact = true;
  int error = 0;
};

/// Holds entries while the lock is let go of. It takes the lock back to release
/// them, whatever is thrown.
class Store::Pins {
public:
  Pins(Store &store, Lock &lock) : store(store), lock(lock) {}
  Pins(const Pins &) = delete;
  Pins &operator=(const Pins &) = delete;
  ~Pins() {
    if (!lock)
      lock.lock();
    for (Entry *entry : entries) {
      --entry->pins;
      store.freeIfUnused(*entry);
    }
    store.changed.notify_all();
  }

  Entry &add(Entry &entry) {
    entries.push_back(&entry);
    ++entry.pins;
    return entry;
  }

private:
  Store &store;
  Lock &lock;
  std::vector<Entry *> entries;
};

static uint64_t randomWord() {
  std::string bytes = link::randomBytes(sizeof(uint64_t));
  return hashBytes(bytes.data(), bytes.size(), 0);
}

Store::Store(const Options &options, Counters &counters)
    : counters(counters), timeout(options.timeout),
      dram(options.dramBytes, DramUnit),
      arena(
          mapAnonymous(std::max(dram.capacity, DramUnit), /*hugePages=*/true)),
      table(randomWord()) {
  // Else a fork would make the next put to each page copy it.
  keepFromForks(*arena);
  if (!options.folder)
    return;
  folder = std::make_unique<Folder>(*options.folder, options.ssdBytes, timeout);
  counters[Count::CorruptEntries] += folder->recover(
      [&](std::unique_ptr<Entry> entry) { list(*entry.release()); });
}

//===----------------------------------------------------------------------===//
// The books
//===----------------------------------------------------------------------===//

void Store::list(Entry &entry) {
  if (Entry *earlier = table.find(entry.key))
    drop(*earlier);
  table.insert(entry);
  entry.isListed = true;
  if (entry.dram)
    inDram.add(entry);
  if (entry.ssd)
    onSsd.add(entry);
}

void Store::drop(Entry &entry) {
  table.remove(entry);
  entry.isListed = false;
  if (entry.dram)
    inDram.remove(entry);
  if (entry.ssd) {
    onSsd.remove(entry);
    folder->erase(entry);
  }
  freeIfUnused(entry);
}

void Store::lose(Entry &entry) {
  if (lost)
    lost->push_back(entry.key);
  drop(entry);
}

void Store::evict(Entry &entry) {
  ++counters[Count::Evictions];
  lose(entry);
}

void Store::freeIfUnused(Entry &entry) {
  if (entry.pins || entry.isListed)
    return;
  dram.giveBack(entry.dram.extents);
  if (entry.ssd)
    folder->space.giveBack(entry.ssd.extents);
  delete &entry;
}

void Store::leaveDram(Entry &entry) {
  if (!entry.ssd) {
    evict(entry);
    return;
  }
  inDram.remove(entry);
  dram.giveBack(entry.dram.extents);
  entry.wasReadFromSsd = false;
}

void Store::leaveSsd(Entry &entry) {
  if (!entry.dram) {
    evict(entry);
    return;
  }
  onSsd.remove(entry);
  folder->erase(entry);
  folder->space.giveBack(entry.ssd.extents);
}

std::optional<Signature> Store::describe(const Key &key) {
  Lock lock(mutex);
  Entry *entry = table.find(key);
  return entry ? std::optional(entry->value) : std::nullopt;
}

std::optional<Signature> Store::describeOwn(const Key &key) {
  Lock lock(mutex);
  Entry *entry = table.find(key);
  if (!entry)
    return std::nullopt;
  if (!entry->cameFromPeer)
    return entry->value;
  drop(*entry);
  changed.notify_all();
  return std::nullopt;
}

bool Store::remove(const Key &key, const std::optional<Signature> &only) {
  Lock lock(mutex);
  Entry *entry = table.find(key);
  if (!entry || (only && *only != entry->value))
    return false;
  drop(*entry);
  changed.notify_all();
  return true;
}

std::vector<Key> Store::keys() {
  Lock lock(mutex);
  std::vector<Key> all;
  all.reserve(table.size());
  table.forEach([&](Entry &entry) { all.push_back(entry.key); });
  return all;
}

std::vector<Key> Store::takeLost() {
  Lock lock(mutex);
  return std::exchange(lost, std::vector<Key>()).value_or(std::vector<Key>());
}

void Store::measure(Counts &counts) {
  Lock lock(mutex);
  counts[Count::Entries] = table.size();
  counts[Count::DramBytes] = dram.used();
  counts[Count::DramCapacity] = dram.capacity;
  if (!folder)
    return;
  counts[Count::SsdBytes] = folder->space.used();
  counts[Count::SsdCapacity] = folder->space.capacity;
  counts[Count::SsdDirect] = folder->data.isDirect();
  counts[Count::SsdRing] = folder->data.usesRing();
}

//===----------------------------------------------------------------------===//
// Making room
//===----------------------------------------------------------------------===//

Clock::time_point Store::deadline() const {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(timeout);
}

bool Store::awaitChange(Lock &lock, Clock::time_point deadline) {
  return Clock::now() < deadline &&
         changed.wait_until(lock, deadline) == std::cv_status::no_timeout;
}

bool Store::makeDramRoom(Lock &lock, uint64_t bytes,
                         Clock::time_point deadline) {
  if (!dram.couldHold(bytes))
    return false;
  while (!dram.hasRoom(bytes)) {
    Entry *victim = inDram.coldestUnpinned();
    if (!victim) {
      if (!awaitChange(lock, deadline))
        return false;
      continue;
    }
    int error = 0;
    if (!folder || victim->ssd || victim->failedToSpill ||
        spill(lock, chooseSpills(bytes), error) == 0)
      leaveDram(*victim);
  }
  return true;
}

std::vector<Entry *> Store::chooseSpills(uint64_t wanted) {
  // The next victims are written too, since a disk is quick only with many
  // requests at once. They stay in DRAM until their turn.
  uint64_t budget = std::max(wanted, std::min({SpillBytes, dram.capacity / 16,
                                               folder->space.capacity / 16}));
  std::vector<Entry *> chosen;
  Entry *entry = inDram.coldestUnpinned();
  for (uint64_t seen = 0, bytes = 0; entry && seen < SpillEntries;
       ++seen, entry = entry->dram.hotter) {
    bytes += entry->value.bytes;
    if (seen > 0 && bytes > budget)
      break;
    if (!entry->pins && !entry->ssd && !entry->failedToSpill)
      chosen.push_back(entry);
  }
  return chosen;
}

bool Store::makeSsdRoom(uint64_t bytes) {
  Space &space = folder->space;
  uint64_t limit = Clock::now() < ceilingEnds ? ssdCeiling : space.capacity;
  if (space.cost(bytes) > limit)
    return false;
  while (space.used() + space.cost(bytes) > limit) {
    Entry *victim = onSsd.coldestUnpinned();
    if (!victim)
      return false;
    leaveSsd(*victim);
  }
  return true;
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

void Store::writeOut(Lock &lock, std::span<Write> writes,
                     const std::byte *source) {
  lock.unlock();
  auto fill = [&](const DataFile::Piece &piece, std::byte *buffer) {
    if (source) {
      std::memcpy(buffer, source + piece.position, piece.bytes);
      return;
    }
    forEachRun(writes[piece.value].entry->dram.extents, piece.position,
               piece.position + piece.bytes, UINT64_MAX,
               [&](uint64_t position, uint64_t offset, uint64_t bytes) {
                 std::memcpy(buffer + (position - piece.position),
                             arena->as<std::byte>() + offset, bytes);
               });
  };
  try {
    std::vector<DataFile::Piece> pieces;
    for (size_t at = 0; at < writes.size(); ++at)
      addPieces(pieces, at, writes[at].extents, writes[at].entry->value.bytes);
    folder->data.write(
        pieces, fill,
        [&](const DataFile::Piece &piece, const std::byte *, int error) {
          if (error)
            writes[piece.value].error = error;
        });
  } catch (const std::exception &) {
    // There was no memory for the buffers.
    for (Write &write : writes)
      write.error = ENOMEM;
  }
  lock.lock();
}

bool Store::commit(Write &write) {
  Entry &entry = *write.entry;
  entry.ssd.extents = std::move(write.extents);
  if (entry.isListed && !write.error)
    write.error = folder->record(entry);
  if (entry.isListed && !write.error) {
    onSsd.add(entry);
    entry.failedToSpill = false;
    ++counters[Count::Spills];
    return true;
  }
  folder->space.giveBack(entry.ssd.extents);
  entry.failedToSpill = true;
  if (write.error)
    counters.fail(Count::SsdErrors, folder->explain("write to", write.error));
  if (write.error == ENOSPC || write.error == EDQUOT || write.error == EFBIG) {
    ssdCeiling = folder->space.used();
    ceilingEnds = Clock::now() + 5s;
  }
  return false;
}

size_t Store::spill(Lock &lock, std::span<Entry *const> entries, int &error) {
  Pins pins(*this, lock);
  std::vector<Write> writes;
  for (Entry *entry : entries) {
    if (!makeSsdRoom(entry->value.bytes))
      break;
    pins.add(*entry).isSpilling = true;
    writes.push_back({entry, folder->space.take(entry->value.bytes)});
  }
  if (!writes.empty())
    writeOut(lock, writes, nullptr);
  for (Write &write : writes) {
    write.entry->isSpilling = false;
    if (!commit(write) && write.error)
      error = write.error;
  }
  return writes.size();
}

uint64_t Store::fillDram(const Extents &extents, const Request &request) {
  Checksum checksum(request.key);
  forEachRun(extents, 0, request.value.bytes, UINT64_MAX,
             [&](uint64_t position, uint64_t offset, uint64_t bytes) {
               checksum.copy(arena->as<std::byte>() + offset,
                             request.data + position, bytes);
             });
  return checksum.result();
}

void Store::put(Request &request) {
  uint64_t bytes = request.value.bytes;
  Lock lock(mutex);
  // Readers keep the earlier value meanwhile, unless that would cost another.
  if (Entry *earlier = table.find(request.key); earlier && !dram.hasRoom(bytes))
    drop(*earlier);
  Pins pins(*this, lock);
  Entry &entry = pins.add(*new Entry(request.key, request.value));

  Clock::time_point until = deadline();
  if (makeDramRoom(lock, bytes, until)) {
    entry.dram.extents = dram.take(bytes);
    lock.unlock();
    entry.value.checksum = fillDram(entry.dram.extents, request);
    lock.lock();
    list(entry);
    request.value = entry.value;
    request.source = Source::Dram;
    return;
  }

  if (!folder || !folder->space.couldHold(bytes))
    return;
  while (!makeSsdRoom(bytes))
    if (Clock::now() < ceilingEnds || !awaitChange(lock, until))
      return;
  Write write = {&entry, folder->space.take(bytes)};
  lock.unlock();
  Checksum checksum(request.key);
  checksum.add(request.data, bytes);
  entry.value.checksum = checksum.result();
  lock.lock();
  writeOut(lock, {&write, 1}, request.data);
  list(entry);
  request.value = entry.value;
  if (commit(write))
    request.source = Source::Ssd;
  else
    drop(entry);
}

void Store::flush() {
  if (!folder)
    return;
  Lock lock(mutex);
  ceilingEnds = {};
  // Keys, since the entries may go whenever the lock is let go of.
  std::vector<Key> chosen;
  uint64_t room = folder->space.capacity;
  for (Entry *entry = inDram.hottest(); entry; entry = entry->dram.colder) {
    if (uint64_t cost = folder->space.cost(entry->value.bytes); cost <= room) {
      room -= cost;
      chosen.push_back(entry->key);
    }
  }
  std::ranges::reverse(chosen);
  // Those that are there already must not make room for the others.
  for (const Key &key : chosen)
    onSsd.touch(*table.find(key));

  int error = 0;
  Clock::time_point until = deadline();
  for (size_t next = 0; next < chosen.size() && !error;) {
    std::vector<Entry *> batch;
    for (size_t at = next; at < chosen.size() && batch.size() < SpillEntries;
         ++at) {
      Entry *entry = table.find(chosen[at]);
      bool isDone = !entry || entry->ssd;
      if (isDone && batch.empty())
        ++next;
      else if (isDone || entry->isSpilling)
        break;
      else
        batch.push_back(entry);
    }
    if (size_t written = spill(lock, batch, error)) {
      next += written;
      until = deadline();
    } else if (next < chosen.size() && Clock::now() < ceilingEnds) {
      error = ENOSPC;
    } else if (next < chosen.size() && !awaitChange(lock, until)) {
      error = ETIMEDOUT;
    }
  }
  lock.unlock();
  folder->synchronize();
  if (error)
    folder->fail("flush all of", error);
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

void Store::readDram(Read &read) {
  const Entry &entry = *read.entry;
  Checksum checksum(entry.key);
  forEachRun(entry.dram.extents, 0, entry.value.bytes, UINT64_MAX,
             [&](uint64_t position, uint64_t offset, uint64_t bytes) {
               checksum.copy(read.request->data + position,
                             arena->as<std::byte>() + offset, bytes);
             });
  read.isIntact = checksum.result() == entry.value.checksum;
}

void Store::readSsd(std::span<Read> reads) {
  std::vector<DataFile::Piece> pieces;
  for (size_t at = 0; at < reads.size(); ++at)
    if (const Entry &entry = *reads[at].entry; reads[at].tier == Source::Ssd)
      addPieces(pieces, at, entry.ssd.extents, entry.value.bytes);
  if (pieces.empty())
    return;
  std::optional<Checksum> checksum;
  folder->data.read(pieces, [&](const DataFile::Piece &piece,
                                const std::byte *buffer, int error) {
    Read &read = reads[piece.value];
    const Entry &entry = *read.entry;
    if (error)
      read.error = error;
    if (read.error)
      return;
    if (piece.position == 0)
      checksum.emplace(entry.key);
    checksum->copy(read.request->data + piece.position, buffer, piece.bytes);
    if (piece.position + piece.bytes == entry.value.bytes)
      read.isIntact = checksum->result() == entry.value.checksum;
  });
}

void Store::get(std::span<Request> requests) {
  std::vector<const Request *> hot;
  {
    Lock lock(mutex);
    Pins pins(*this, lock);
    std::vector<Read> reads;
    for (Request &request : requests) {
      Entry *entry = table.find(request.key);
      if (!entry || !request.accepts(entry->value))
        continue;
      inDram.touch(*entry);
      onSsd.touch(*entry);
      reads.push_back({&request, &pins.add(*entry),
                       entry->dram ? Source::Dram : Source::Ssd});
    }
    lock.unlock();
    for (Read &read : reads)
      if (read.tier == Source::Dram)
        readDram(read);
    readSsd(reads);
    lock.lock();

    for (auto [request, entry, tier, isIntact, error] : reads) {
      if (error || !isIntact) {
        if (error)
          counters.fail(Count::SsdErrors, folder->explain("read from", error));
        else
          ++counters[Count::CorruptEntries];
        if (entry->isListed)
          lose(*entry);
        continue;
      }
      request->source = tier;
      request->value = entry->value;
      // One read is not enough, or a scan would empty DRAM of what is hot.
      if (tier == Source::Ssd && entry->wasReadFromSsd)
        hot.push_back(request);
      entry->wasReadFromSsd = tier == Source::Ssd;
    }
  }
  for (const Request *request : hot)
    counters[Count::Promotions] += keep(*request, /*isNew=*/false);
}

bool Store::keep(const Request &request, bool isNew) {
  Lock lock(mutex);
  Entry *entry = table.find(request.key);
  if (isNew ? entry != nullptr
            : !entry || entry->dram || entry->value != request.value)
    return false;
  Pins pins(*this, lock);
  entry = &pins.add(isNew ? *new Entry(request.key, request.value) : *entry);
  if (!makeDramRoom(lock, request.value.bytes, /*deadline=*/{}))
    return false;
  Extents extents = dram.take(request.value.bytes);
  lock.unlock();
  // The caller's array may have been given for another key of the batch too.
  bool isIntact = fillDram(extents, request) == request.value.checksum;
  lock.lock();
  if (!isIntact || entry->dram ||
      table.find(request.key) != (isNew ? nullptr : entry)) {
    dram.giveBack(extents);
    return false;
  }
  entry->dram.extents = std::move(extents);
  if (isNew) {
    entry->cameFromPeer = true;
    list(*entry);
  } else {
    inDram.add(*entry);
  }
  return true;
}

} // namespace symtile::pool
