// Each thread's queue of asynchronous copies, in groups. The bytes move at once: it is the runtime
// that refuses every access to them until the thread has waited.
#pragma once

#include <stdlib.h>
#include <string.h>

namespace {

struct Queue {
  struct Entry {
    Copy copy;
    long long group;
  };

  Entry* entries;
  int capacity, first, end;
  long long open_group;
} queues[1024];

Queue& this_queue() {
  return queues[threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)];
}

}  // namespace

void msops_sim_forget_copies() { this_queue().first = this_queue().end = 0; }

void msops_sim_start_copy(void* to, Quad data, int size) {
  memcpy(to, &data, size);
  Queue& queue = this_queue();
  if (queue.end == queue.capacity) {
    const int count = queue.end - queue.first;
    queue.capacity = 2 * count + 32;
    auto* entries = static_cast<Queue::Entry*>(malloc(queue.capacity * sizeof(Queue::Entry)));
    if (count) memcpy(entries, queue.entries + queue.first, count * sizeof(Queue::Entry));
    free(queue.entries);
    queue = {entries, queue.capacity, 0, count, queue.open_group};
  }
  queue.entries[queue.end++] = {{to, size_t(size)}, queue.open_group};
}

void msops_sim_commit_copies() { ++this_queue().open_group; }

// The oldest copy that is committed and not in one of the latest groups, or an empty one.
Copy msops_sim_finish_copy(int groups_to_leave) {
  Queue& queue = this_queue();
  const bool due = queue.first < queue.end &&
                   queue.entries[queue.first].group < queue.open_group - groups_to_leave;
  return due ? queue.entries[queue.first++].copy : Copy{};
}
