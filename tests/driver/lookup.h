/* What the CUDA runtime asks for its entry points. Linked with -Bsymbolic, this gives the true addresses whatever
 * the symbol table says, as the driver does. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
  enum { PER_THREAD = 2 };
  const struct { const char *name; void *legacy, *per_thread; } known[] = {
      {"cuGetProcAddress", cuGetProcAddress_v2, cuGetProcAddress_v2},
      {"cuMemAlloc", cuMemAlloc_v2, cuMemAlloc_v2},
      {"cuMemFree", cuMemFree_v2, cuMemFree_v2},
      {"cuMemAllocAsync", cuMemAllocAsync, cuMemAllocAsync_ptsz},
      {"cuMemFreeAsync", cuMemFreeAsync, cuMemFreeAsync_ptsz},
      {"cuStreamQuery", cuStreamQuery, cuStreamQuery}};
  *function = NULL;
  for (size_t index = 0; index < sizeof known / sizeof *known; index++) {
    if (strcmp(name, known[index].name) != 0) continue;
    *function = flags == PER_THREAD ? known[index].per_thread : known[index].legacy;
  }
  return 0;
}
