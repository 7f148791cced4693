/* Questions to the stand-in driver. */
#ifndef ASK_H
#define ASK_H

#include <dlfcn.h>

#include "check.h"

/* Asks the driver about an address. */
static unsigned ask(const char *question, const void *address) {
  unsigned (*answer)(const void *) = NULL;
  void *driver = dlopen("libcuda.so", RTLD_NOW | RTLD_NOLOAD);
  CHECK(driver != NULL && (*(void **)&answer = dlsym(driver, question)) != NULL);
  return answer(address);
}

#endif
