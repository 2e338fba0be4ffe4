/* A qemu plugin that counts the instructions of a single-threaded program, and lets it read the
 * count: before any system call on descriptor 999, the file there is set to the count's 8 bytes.
 *
 * Debian ships no qemu-plugin.h, so the few functions used are declared here. They are those of
 * version 1 of the interface, which is qemu 7.2's. */
#define _GNU_SOURCE
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DESCRIPTOR = 999, INLINE_ADD_U64 = 0 };
typedef uint64_t u64;

size_t qemu_plugin_tb_n_insns(const void *block);
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int operation, void *to, u64 amount);
void qemu_plugin_register_vcpu_tb_trans_cb(u64 id, void (*callback)(u64, void *));
void qemu_plugin_register_vcpu_syscall_cb(
    u64 id, void (*callback)(u64, unsigned, int64_t, u64, u64, u64, u64, u64, u64, u64, u64));

int qemu_plugin_version = 1;
static u64 count;

static void translated(u64 id, void *block) {
  qemu_plugin_register_vcpu_tb_exec_inline(block, INLINE_ADD_U64, &count,
                                           qemu_plugin_tb_n_insns(block));
}

static void system_call(u64 id, unsigned cpu, int64_t number, u64 first, u64 a2, u64 a3, u64 a4,
                        u64 a5, u64 a6, u64 a7, u64 a8) {
  if (first == DESCRIPTOR && pwrite(DESCRIPTOR, &count, sizeof count, 0) != sizeof count) _exit(1);
}

int qemu_plugin_install(u64 id, const void *info, int argc, char **argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
  qemu_plugin_register_vcpu_syscall_cb(id, system_call);
  return dup2(memfd_create("count", 0), DESCRIPTOR) != DESCRIPTOR;
}
