//===- Space.cpp - The record of some memory ------------------------------===//

#include "runtime/check/Space.h"
#include "runtime/check/Findings.h"
#include "runtime/check/Poison.h"

namespace symtile::check {

/// How far a scattered access looks ahead, so that its cache misses overlap.
static constexpr size_t RangesAhead = 24;

/// Names as many of the bytes from `first` on as race.
[[noreturn]] static void throwRace(Shadow &shadow, const Attempt &attempt,
                                   Location first, uint64_t most,
                                   const Cell &cell, const Access &earlier) {
  uint64_t bytes = 0;
  bool races = true;
  shadow.update(first.place, most, [&](Cell *next, uint64_t, uint64_t size) {
    if (next)
      next->settle(first.owner);
    races = races && Cell::findRace(next, attempt, first.owner);
    bytes += races ? size : 0;
    return next;
  });
  bool hadValue = cell.updates.latest() ||
                  (cell.write && cell.write->act() != Act::HostWrite);
  throw race({*attempt.access, first, bytes}, earlier, hadValue);
}

Cell *Space::change(Cell *cell, const Attempt &attempt, Location location,
                    uint64_t bytes, uint64_t end, const Knowledge &released,
                    Knowledge &offered, Transitions &transitions) {
  const Access &access = *attempt.access;
  int owner = location.owner;
  if (cell && !cell->tallies.empty() && !access.tallies())
    cell->settle(owner);
  if (const Access *earlier = Cell::findRace(cell, attempt, owner))
    throwRace(shadow, attempt, location, end - location.place, *cell, *earlier);
  if (cell && access.tallies() &&
      shadow.isAlone(*cell, location.place, bytes)) {
    cell->tally(attempt.access, owner);
    return cell;
  }
  if (cell && (access.site->acquires || access.act() == Act::Poll))
    offered.learn(cell->released);
  if (cell && access.act() == Act::Poll && cell->write)
    offered.learn(cell->write->origin->start);
  if (cell && access.act() == Act::Wait && cell->write &&
      cell->write->putsOneWord())
    offered.learn(cell->write->showsAt(owner));

  // All the bytes that an access writes share one cell.
  Ref<Cell> after = access.writes() && transitions.next
                        ? transitions.entries[0].to
                        : Cell::after(cell, attempt, owner, released);
  Transitions::Entry &entry =
      transitions.entries[transitions.next++ % transitions.entries.size()];
  entry = {Ref(cell), std::move(after), owner};
  return entry.to.get();
}

void Space::touch(const Attempt &attempt, Location first,
                  std::span<const Range> ranges, const Knowledge &released,
                  Knowledge &offered, Transitions &transitions) {
  bool forgets = !histories.empty() && attempt.access->writes();
  uint64_t shift = first.place - ranges[0].address;
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (i + RangesAhead < ranges.size())
      shadow.prefetch(ranges[i + RangesAhead].address + shift);
    uint64_t start = ranges[i].address + shift, bytes = ranges[i].bytes;
    if (forgets)
      forgetHistories({start, first.owner}, bytes);
    shadow.update(start, bytes, [&](Cell *cell, uint64_t place, uint64_t span) {
      for (const Transitions::Entry &entry : transitions.entries)
        if (entry.from.get() == cell && entry.owner == first.owner)
          return entry.to.get();
      return change(cell, attempt, {place, first.owner}, span, start + bytes,
                    released, offered, transitions);
    });
  }
}

Knowledge Space::releasedAt(Location word) {
  Cell *cell = shadow.at(word.place);
  if (!cell)
    return {};
  cell->settle(word.owner);
  return cell->released;
}

Range Space::findUninitialised(Location location, Range range,
                               uint64_t arrayBytes) {
  Range found{};
  shadow.update(location.place, range.bytes,
                [&](Cell *cell, uint64_t place, uint64_t bytes) {
                  uint64_t address = range.address + (place - location.place);
                  if ((cell && cell->hasValue) ||
                      (found.bytes && found.end() != address))
                    return cell;
                  Range more = findPoison({address, bytes}, arrayBytes);
                  if (!found.bytes)
                    found = more;
                  else if (more.address == address)
                    found.bytes += more.bytes;
                  return cell;
                });
  return found;
}

bool Space::hasHistories(Location location, uint64_t bytes) const {
  auto first = histories.lower_bound(location.place);
  return first != histories.end() && first->first < location.place + bytes;
}

void Space::forgetHistories(Location location, uint64_t bytes) {
  if (hasHistories(location, bytes))
    histories.erase(histories.lower_bound(location.place),
                    histories.lower_bound(location.place + bytes));
}

void Space::forget(Location location, uint64_t bytes) {
  shadow.forget(location.place, bytes);
  forgetHistories(location, bytes);
}

} // namespace symtile::check
