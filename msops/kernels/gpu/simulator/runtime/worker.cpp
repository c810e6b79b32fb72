// The process in which kernels run. It serves one launch after another, and ends at a fault.
#include "barriers.h"
#include "hooks.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/time.h>

namespace {

constexpr int kTicksPerSecond = 10;
volatile uint64_t block_ticks, most_ticks;  // In processor time, so a busy host changes nothing.

void on_signal(int number, siginfo_t* info, void* context) {
  if (number == SIGVTALRM) {
    block_ticks = block_ticks + 1;
    if (running == &main_fiber || block_ticks <= most_ticks) return;
  }
  const mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
  interrupted_code = registers.gregs[REG_RIP];
  interrupted_frame = reinterpret_cast<const Frame*>(registers.gregs[REG_RBP]);
#elif defined(__aarch64__)
  interrupted_code = registers.pc;
  interrupted_frame = reinterpret_cast<const Frame*>(registers.regs[29]);
#endif
  if (number == SIGVTALRM) {
    FAIL(
        "endless loop: the block has run for %g s. If it only needs longer, raise "
        "MSOPS_SIMULATOR_TIMEOUT",
        double(most_ticks) / kTicksPerSecond);
  }
  if (stack.begin - uintptr_t(info->si_addr) <= kGuardSize) FAIL("stack overflow");
  FAIL("%s at address %p", strsignal(number), info->si_addr);
}

void catch_signals() {
  static char handler_stack[1 << 17];
  stack_t alternate{};
  alternate.ss_sp = handler_stack;
  alternate.ss_size = sizeof handler_stack;
  sigaltstack(&alternate, nullptr);
  struct sigaction action{};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  sigemptyset(&action.sa_mask);
  sigprocmask(SIG_SETMASK, &action.sa_mask, nullptr);
  const int numbers[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGVTALRM};
  for (int number : numbers) sigaction(number, &action, nullptr);
  signal(SIGINT, SIG_IGN);  // Ctrl-C is Python's to handle.
  const timeval tick{0, 1000000 / kTicksPerSecond};
  const itimerval timer{tick, tick};
  setitimer(ITIMER_VIRTUAL, &timer, nullptr);
}

// Numbers and byte strings in the order that worker.py writes them, each padded to 16 bytes.
class Request {
 public:
  explicit Request(int pipe) {
    uint64_t size[2];
    receive(pipe, size, sizeof size);
    next_ = data_ = static_cast<char*>(aligned_alloc(16, size[0]));
    receive(pipe, data_, size[0]);
    parameters = {uintptr_t(data_), size[0]};
  }
  ~Request() { free(data_); }

  uint64_t number() { return *reinterpret_cast<uint64_t*>(take(16)); }
  char* bytes() { return take((number() + 15) / 16 * 16); }
  Dim3 dim3() { return {unsigned(number()), unsigned(number()), unsigned(number())}; }

 private:
  static void receive(int pipe, void* data, size_t size) {
    for (char* at = static_cast<char*>(data); size;) {
      const ssize_t got = read(pipe, at, size);
      if (got <= 0) _exit(0);  // Python has gone.
      at += got;
      size -= got;
    }
  }

  char* take(size_t size) { return (next_ += size) - size; }

  char *data_, *next_;
};

void load_module(Request& request) {
  void* library = dlopen(request.bytes(), RTLD_NOW | RTLD_LOCAL);
  if (!library) FAIL("the kernel could not be loaded: %s", dlerror());
  entry = reinterpret_cast<decltype(entry)>(dlsym(library, "msops_sim_entry"));
  Dl_info info;
  dladdr(reinterpret_cast<void*>(entry), &info);
  module = {uintptr_t(info.dli_fbase), request.number()};

  // Static shared variables are found by their distance from one whose address is known.
  const uintptr_t anchor = reinterpret_cast<uintptr_t (*)()>(dlsym(library, "msops_sim_anchor"))();
  shared.count = device_variables.count = 0;
  for (uint64_t count = request.number(); count--;) {
    const Span span{anchor + request.number(), request.number()};
    shared.add(span, request.bytes());
  }
  for (uint64_t count = request.number(); count--;) {
    const Span span{module.begin + request.number(), request.number()};
    device_variables.add(span, request.bytes());
  }
}

void take_buffers(Request& request) {
  const uint64_t count = request.number();
  for (uint64_t i = 0; i < kSlots; ++i) {
    Buffer& buffer = buffers[i];
    if (i >= count) {
      buffer.start({}, nullptr, false);
      continue;
    }
    const Span span{request.number(), request.number()};
    buffer.writable = request.number();
    buffer.fresh = request.number();
    buffer.start(span, request.bytes(), buffer.writable);
    // A word that the buffer only partly covers must not pass for unwritten by chance.
    memset(pointer_to(span.begin - 4), 0, 4);
    memset(pointer_to(span.begin + span.size), 0, 4);
  }
}

// Python keeps the values of device variables, and passes them one after another.
void exchange_variables(char* passed, bool incoming) {
  for (const Region& variable : device_variables) {
    char* own = pointer_to<char>(variable.span.begin);
    memcpy(incoming ? own : passed, incoming ? passed : own, variable.span.size);
    passed += variable.span.size;
  }
}

void restart_clock() {
  for (Buffer& buffer : buffers) buffer.forget();
  for (Region& variable : shared.all) variable.forget();
  for (Region& variable : device_variables.all) variable.forget();
  memset(released, 0, sizeof released);
  memset(warp_times, 0, sizeof warp_times);
  now = 1;
}

void run_grid(uint64_t schedule) {
  const uint64_t block_count = uint64_t(gridDim.x) * gridDim.y * gridDim.z;
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  block_order = {block_count, schedule};
  thread_order = {thread_count, schedule};
  order_launch();
  call_stacks.clear();
  guesses.clear();
  lent_words.resize(0);
  for (uint64_t i = 0; i < block_count; ++i) {
    blockIdx = coordinates(block_order[i], gridDim);
    block_ticks = 0;
    run_block();
    reply.longest_block = larger(reply.longest_block, block_ticks * 1000 / kTicksPerSecond);
  }
  guesses.settle();
}

void launch(Request request) {
  if (now > kNever / 2) restart_clock();
  load_module(request);
  gridDim = request.dim3();
  blockDim = request.dim3();
  shared.add({uintptr_t(msops_sim_dynamic_shared), request.number()}, "dynamic shared memory");
  take_buffers(request);
  static void* values[4096];  // Parameters take 4 KB at most.
  for (uint64_t i = 0, count = request.number(); i < count; ++i) values[i] = request.bytes();
  arguments = values;
  char* const variables = pointer_to<char>(request.number());
  events = pointer_to<Event>(request.number());

  // As `Options` in job.py.
  const uint64_t schedule = request.number();
  most_ticks = request.number() * kTicksPerSecond / 1000;
  tolerates_races = request.number();
  wanted_events = request.number();
  garbage = {uint32_t(request.number()), request.number()};
  watched = request.number();

  exchange_variables(variables, true);
  run_grid(schedule);
  exchange_variables(variables, false);
  finish_trace();
  send_reply();
}

}  // namespace

EXPORT void msops_sim_serve(int requests, int replies, int memory) {
  reply_pipe = replies;
  void* mapping =
      mmap(nullptr, MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, memory, 0);
  if (mapping == MAP_FAILED) return perror("The CUDA simulator could not map its memory");
  arena = uintptr_t(mapping);
  catch_signals();
  send(&arena, sizeof arena);
  for (;;) launch(Request(requests));
}
