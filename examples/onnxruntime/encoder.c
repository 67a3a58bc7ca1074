/* Serves a BERT-like ONNX model, such as all-MiniLM-L6-v2, on one thread.
 *
 *   encoder model.onnx [libmemweir.so.1]
 *
 * With a library, ONNX Runtime's memory comes from Memweir, and else from its own arena. Each line
 * of the input gets one line of answer:
 *
 *   SENTENCES TOKENS   Encodes made-up tokens of that shape, and prints a hash of the output.
 *   trim               Gives cached memory back. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pool_allocator.h"

enum { MOST_SENTENCES = 64, MOST_TOKENS = 512, VOCABULARY = 30522, INPUTS = 3 };

static const OrtApi* ort;
static OrtMemoryInfo* cpu;

static bool succeeded(OrtStatus* status) {
  if (status == NULL) return true;
  (void)fprintf(stderr, "ONNX Runtime: %s\n", ort->GetErrorMessage(status));
  ort->ReleaseStatus(status);
  return false;
}

static void require(OrtStatus* status) {
  if (!succeeded(status)) _Exit(EXIT_FAILURE);
}

static OrtSession* open_session(OrtEnv* environment, const char* model, bool on_pool) {
  OrtSessionOptions* options = NULL;
  require(ort->CreateSessionOptions(&options));
  require(ort->SetIntraOpNumThreads(options, 1));
  /* Without this, a session ignores the registered allocator. */
  if (on_pool) require(ort->AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
  OrtSession* session = NULL;
  require(ort->CreateSession(environment, model, options, &session));
  ort->ReleaseSessionOptions(options);
  return session;
}

/* FNV-1a, by words. */
static uint64_t hash_tensor(OrtValue* tensor) {
  OrtTensorTypeAndShapeInfo* shape = NULL;
  size_t count = 0;
  require(ort->GetTensorTypeAndShape(tensor, &shape));
  require(ort->GetTensorShapeElementCount(shape, &count));
  ort->ReleaseTensorTypeAndShapeInfo(shape);
  void* data = NULL;
  require(ort->GetTensorMutableData(tensor, &data));
  uint64_t hash = UINT64_C(14695981039346656037);
  for (size_t at = 0; at < count; ++at) {
    uint32_t word = 0;
    memcpy(&word, (const float*)data + at, sizeof word);
    hash = (hash ^ word) * UINT64_C(1099511628211);
  }
  return hash;
}

static bool encode(OrtSession* session, const OrtRunOptions* options, int64_t sentences,
                   int64_t tokens, uint64_t* hash) {
  static const char* const input_names[INPUTS] = {"input_ids", "attention_mask", "token_type_ids"};
  static const char* const output_name = "last_hidden_state";
  static int64_t values[INPUTS][MOST_SENTENCES * MOST_TOKENS];
  const int64_t shape[] = {sentences, tokens};
  const size_t count = (size_t)(sentences * tokens);
  for (size_t at = 0; at < count; ++at) {
    values[0][at] = (int64_t)((at + count) * 7919 % VOCABULARY);
    values[1][at] = 1;
  }

  OrtValue* inputs[INPUTS] = {NULL};
  for (int at = 0; at < INPUTS; ++at) {
    require(ort->CreateTensorWithDataAsOrtValue(cpu, values[at], count * sizeof(int64_t), shape, 2,
                                                ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &inputs[at]));
  }
  OrtValue* output = NULL;
  const bool ran = succeeded(ort->Run(session, options, input_names, (const OrtValue* const*)inputs,
                                      INPUTS, &output_name, 1, &output));
  if (ran) *hash = hash_tensor(output);
  ort->ReleaseValue(output);
  for (int at = 0; at < INPUTS; ++at) ort->ReleaseValue(inputs[at]);
  return ran;
}

/* The arena shrinks only at the end of a run. */
static bool trim_arena(OrtSession* session) {
  OrtRunOptions* options = NULL;
  require(ort->CreateRunOptions(&options));
  require(ort->AddRunConfigEntry(options, "memory.enable_memory_arena_shrinkage", "cpu:0"));
  uint64_t hash = 0;
  const bool ran = encode(session, options, 1, 1, &hash);
  ort->ReleaseRunOptions(options);
  return ran;
}

static void answer(OrtSession* session, const PoolAllocator* pool, const char* line) {
  if (strncmp(line, "trim", 4) == 0) {
    const bool trimmed = pool != NULL ? trim_pool(pool) : trim_arena(session);
    /* The C library keeps what the arena has freed, and the weights as they were before packing. */
    malloc_trim(0);
    puts(trimmed ? "trimmed" : "failed");
    return;
  }
  char* rest = NULL;
  const int64_t sentences = strtoll(line, &rest, 10);
  const int64_t tokens = strtoll(rest, NULL, 10);
  uint64_t hash = 0;
  if (sentences < 1 || sentences > MOST_SENTENCES || tokens < 1 || tokens > MOST_TOKENS) {
    printf("expected \"trim\", or up to %d sentences and %d tokens\n", MOST_SENTENCES, MOST_TOKENS);
  } else if (encode(session, NULL, sentences, tokens, &hash)) {
    printf("%016" PRIx64 "\n", hash);
  } else {
    puts("failed");
  }
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    (void)fprintf(stderr, "usage: encoder model.onnx [libmemweir.so.1]\n");
    return EXIT_FAILURE;
  }
  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (ort == NULL) return EXIT_FAILURE;
  OrtEnv* environment = NULL;
  require(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "encoder", &environment));
  require(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));

  const bool on_pool = argc == 3;
  PoolAllocator pool;
  if (on_pool) {
    if (!open_pool(&pool, argv[2], cpu)) return EXIT_FAILURE;
    require(ort->RegisterAllocator(environment, &pool.base));
  }
  OrtSession* session = open_session(environment, argv[1], on_pool);

  char line[64];
  while (fgets(line, sizeof line, stdin) != NULL) {
    answer(session, on_pool ? &pool : NULL, line);
    (void)fflush(stdout);
  }

  ort->ReleaseSession(session);
  ort->ReleaseEnv(environment);
  const bool closed = !on_pool || close_pool(&pool);
  ort->ReleaseMemoryInfo(cpu);
  return closed ? EXIT_SUCCESS : EXIT_FAILURE;
}
