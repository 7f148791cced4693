// ---- Taking and returning whole pages.

// Runs are taken from the bottom of the heap and the pages of classes from the top, to keep them apart.
class Pages : protected View {
 protected:
  __device__ explicit Pages(u64 address) : View(address) {}

  __device__ void markIdle(u32 page, u32 end) const {
    for (; page < end; page = (page | 63) + 1)
      idlePages().update(page / 64, lowBits(end - page) << page % 64, true);
  }

  // Takes all of the pages or none.
  __device__ bool claimPages(u32 first, u32 length) const {
    for (u32 page = first, end = first + length; page < end; page = (page | 63) + 1) {
      const u64 wanted = lowBits(end - page) << page % 64;
      const u64 won = idlePages().update(page / 64, wanted, false) & wanted;
      if (won == wanted) continue;
      __threadfence();
      if (won != 0) idlePages().update(page / 64, won, true);
      markIdle(first, page);
      return false;
    }
    __threadfence();
    tally(&control->takenPages.value, length);
    return true;
  }

  __device__ void returnPages(u32 first, u32 length) const {
    tally(&control->takenPages.value, -i64(length));
    __threadfence();
    markIdle(first, first + length);
  }

  __device__ u32 findRun(u32 page, u32 length) const {
    while ((page = idlePages().next(page, pages, true)) + length <= pages) {
      const u32 end = idlePages().next(page, page + length, false);
      if (end == page + length) return page;
      page = end;
    }
    return kNone;
  }

  // First fit, except that simultaneous requests start apart and so seldom want the same pages.
  __device__ u64 takeRun(u32 length) const {
    if (idleCount() < length) return 0;
    u64* sought = &control->soughtPages.value;
    const u64 ahead = addTogether(sought, length, __match_any_sync(companions(), length));
    u32 page = kNone, from = u32(ahead % (pages / length * length));
    for (u32 round = 0, refusals = 0; round < kPatience && idleCount() >= length; ++round) {
      page = findRun(from, length);
      if (page != kNone && claimPages(page, length)) break;
      const u64 rivals = load(sought) / length;
      const u32 first = page == kNone && from == 0 ? kNone : findRun(0, length);
      page = kNone;
      from = 0;
      if (first != kNone) {
        const u32 places = (pages - first) / length;
        from = first + draw(laneId()) % (rivals < places ? u32(rivals) : places) * length;
      } else if (++refusals > (rivals > 1 ? 4 : 1)) {
        break;
      } else {
        backOff(4 + refusals);  // a rival's half-made claim may be hiding the run
      }
    }
    tally(sought, -i64(length));
    if (page == kNone) return 0;
    atomicAdd(&record(page).state, u64(kClasses + length) << 32 | 1);
    __threadfence();
    atomicOr(&record(page).live[0], 1ull);
    return data + u64(page) * kPageBytes;
  }

  // Takes an idle page for a class. If the classes hold n pages, it looks among the top n, which keeps
  // them packed. It sets `mendIdle` if the page was the last in its word of the idle map, and the
  // caller must then mend the levels above.
  __device__ u32 takePage(bool& mendIdle) const {
    u64* held = &control->classPages.value;
    const u64 ticket = addTogether(held, 1);
    u32 page = ticket < pages ? pages - 1 - u32(ticket) : kNone;
    for (u32 round = 0; round < kPatience; ++round) {
      const u64 bit = 1ull << page % 64;
      const u64 idle = page != kNone ? idlePages().write(0, page / 64, bit, false) : 0;
      if ((idle & bit) != 0) {
        mendIdle = idle == bit;
        handOver();
        tally(&control->takenPages.value, 1);
        return page;
      }
      if (idleCount() == 0) break;
      if (round >= 8) backOff(round - 8);
      const u64 reach = load(held) + (lowBits(lesser(round, 32)) >> 6);
      page = idlePages().pick(reach < pages ? pages - u32(reach) : 0, draw(laneId()));
    }
    tally(held, -1);
    return kNone;
  }
};
