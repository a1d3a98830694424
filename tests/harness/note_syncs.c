// Preloaded into a server: appends "inode size" to $SYNC_JOURNAL for each sync that has ended.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
  struct stat before;
  if (fstat(file, &before) != 0 || syscall(SYS_fsync, file) != 0) return -1;
  int journal = open(getenv("SYNC_JOURNAL"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (dprintf(journal, "%lu %ld\n", before.st_ino, before.st_size) < 0) abort();
  return close(journal);
}

int fdatasync(int file) { return fsync(file); }
