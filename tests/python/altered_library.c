/* Stands in for libmemweir.so.1: the real library at REAL_LIBRARY, with the fault FAULT. */
#include <dlfcn.h>
#include <memweir/memweir.h>

enum Fault {
  NO_FAULT,
  OTHER_MAJOR_VERSION,
  SHORT_TABLE,
  SAME_ADDRESS,
  LAST_BYTE_SHARED,
  ODD_DOWNLOAD_DAMAGED
};

static const enum Fault kFault = FAULT;
static const MW_Api* real;
static MW_Api altered;

/* The second buffer is reported inside the first. */
static MW_Error* AllocateOverlapping(MW_Device_Allocate_Args* args) {
  static int count;
  static uint64_t overlap;
  MW_Error* error = real->MW_Device_Allocate(args);
  if (++count == 1) {
    overlap = kFault == SAME_ADDRESS ? args->address : args->address + args->size - 1;
  } else if (count == 2) {
    args->address = overlap;
  }
  return error;
}

/* A download of an odd size has its last byte changed. */
static MW_Error* DownloadDamaged(MW_Buffer_Download_Args* args) {
  MW_Error* error = real->MW_Buffer_Download(args);
  if (args->size % 2 == 1) {
    ++((unsigned char*)args->data)[args->size - 1];
  }
  return error;
}

const MW_Api* MW_GetApi(void) {
  const MW_Api* (*get_real)(void) = NULL;
  *(void**)&get_real = dlsym(dlopen(REAL_LIBRARY, RTLD_NOW), "MW_GetApi");
  real = get_real();
  altered = *real;
  if (kFault == OTHER_MAJOR_VERSION) {
    altered.version.major_version += 1;
  } else if (kFault == SHORT_TABLE) {
    altered.struct_size = offsetof(MW_Api, MW_Stream_Create);
  } else if (kFault == ODD_DOWNLOAD_DAMAGED) {
    altered.MW_Buffer_Download = DownloadDamaged;
  } else if (kFault != NO_FAULT) {
    altered.MW_Device_Allocate = AllocateOverlapping;
  }
  return &altered;
}
