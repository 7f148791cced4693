/* Streams, events and captures. Any handle is a stream, of the current context unless it was created in another.
 * Work stays pending until something waits for it. Using a stream that has been destroyed ends the process. */
struct stream { uint64_t handle, context, queued, finished, capture; int is_destroyed, id_queries; };
struct event { struct stream *stream; uint64_t queued; };
struct user_object { void *data; void (*destroy)(void *); };

static struct stream streams[MOST];
static int stream_count, device_waits;

/* The latest capture's graph, which keeps one user object. */
static struct { uint64_t id; int is_invalidated, refuses_objects; struct user_object *object; } graph;

static struct stream *stream_at(uint64_t handle) {
  for (struct stream *it = streams; it < streams + stream_count; it++) {
    if (it->handle != handle) continue;
    if (it->is_destroyed) fprintf(stderr, "driver: stream %llx has been destroyed\n", (long long)handle), _Exit(98);
    return it;
  }
  if (stream_count == MOST) abort();
  return streams[stream_count].handle = handle, &streams[stream_count++];
}

static int forbidden_if(int condition) { return condition ? (graph.is_invalidated = 1, CAPTURE_UNSUPPORTED) : 0; }

static void finish_all_work(void) {
  for (struct stream *it = streams; it < streams + stream_count; it++) {
    if (it->context == 0 || it->context == current_context()) it->finished = it->queued;
  }
  device_waits++;
}

static void leave(uint64_t capture) {
  for (struct stream *it = streams; it < streams + stream_count; it++) {
    if (it->capture == capture) it->capture = 0;
  }
}

int launch(uint64_t stream) { LOCKED; return stream_at(stream)->queued++, 0; }
int is_busy(uint64_t stream) { LOCKED; return stream_at(stream)->queued > stream_at(stream)->finished; }
int waits_for_the_device(void) { return device_waits; }

void begin_capture(uint64_t stream, int refuses_objects) {
  LOCKED;
  graph.id = stream_at(stream)->capture = next_handle++;
  graph.is_invalidated = 0, graph.refuses_objects = refuses_objects, graph.object = NULL;
}

/* Says whether the capture was broken. */
int end_capture(void) { LOCKED; return leave(graph.id), graph.is_invalidated; }

void destroy_graph(void) {
  if (graph.object) graph.object->destroy(graph.object->data);
  graph.object = NULL;
}

/* For several captures at once, with ids that the test chooses. The last to be joined is the latest. */
void join_capture(uint64_t stream, uint64_t id) { LOCKED; graph.id = stream_at(stream)->capture = id; }
void leave_capture(uint64_t id) { LOCKED; leave(id); }

/* How often a stream's capture has been asked for its id, which can crash the real driver as the capture ends. */
int id_queries(uint64_t stream) { LOCKED; return stream_at(stream)->id_queries; }

/* The native methods of CaptureReuseTest.Job. */
void Java_io_lazyfree_CaptureReuseTest_00024Job_beginCapture(void *env, void *type, int64_t stream) {
  begin_capture(stream, 0);
}
int32_t Java_io_lazyfree_CaptureReuseTest_00024Job_endCapture(void *env, void *type) { return end_capture(); }

int cuStreamBeginCapture_v2(uint64_t stream, int mode) { return begin_capture(stream, 0), 0; }
int cuStreamEndCapture(uint64_t stream, uint64_t *made) { return end_capture() ? CAPTURE_INVALIDATED : 0; }
int cuStreamIsCapturing(uint64_t stream, int *status) { LOCKED; return *status = stream_at(stream)->capture != 0, 0; }

int cuStreamGetCaptureInfo_v2(uint64_t stream, int *status, uint64_t *id, uint64_t *its_graph) {
  LOCKED;
  *id = stream_at(stream)->capture;
  stream_at(stream)->id_queries++;
  if (its_graph) *its_graph = *id;
  return *status = *id != 0, 0;
}

int cuUserObjectCreate(struct user_object **object, void *data, void (*destroy)(void *)) {
  *object = malloc(sizeof **object);
  return **object = (struct user_object){data, destroy}, 0;
}

int cuUserObjectRelease(struct user_object *object) { return object->destroy(object->data), 0; }

int cuGraphRetainUserObject(uint64_t id, struct user_object *object) {
  if (id != graph.id || graph.object || graph.refuses_objects) return INVALID_VALUE;
  return graph.object = object, 0;
}

int cuStreamCreateWithPriority(uint64_t *stream, unsigned flags, int priority) {
  LOCKED;
  return stream_at(*stream = next_handle++ << 16)->context = current_context(), 0;
}

int cuStreamDestroy_v2(uint64_t stream) { LOCKED; return stream_at(stream)->is_destroyed = 1, 0; }
int cuStreamGetId(uint64_t stream, uint64_t *id) {
  LOCKED;
  return *id = stream, forbidden_if(stream_at(stream)->capture);
}
int cuStreamGetFlags(uint64_t stream, unsigned *flags) { return *flags = 1, 0; }

int cuStreamGetCtx(uint64_t stream, uint64_t *context) {
  LOCKED;
  return *context = stream_at(stream)->context ? stream_at(stream)->context : current_context(), 0;
}

int cuStreamQuery(uint64_t stream) {
  LOCKED;
  const struct stream *it = stream_at(stream);
  return it->capture ? forbidden_if(1) : it->queued > it->finished ? NOT_READY : 0;
}

int cuStreamSynchronize(uint64_t stream) {
  LOCKED;
  struct stream *it = stream_at(stream);
  return it->finished = it->queued, forbidden_if(it->capture);
}

int cuCtxSynchronize(void) {
  LOCKED;
  int is_capturing = 0;
  for (struct stream *it = streams; it < streams + stream_count; it++) is_capturing |= it->capture != 0;
  finish_all_work();
  return is_capturing ? forbidden_if(1) : say("synchronize", current_device());
}

int cuEventCreate(struct event **event, unsigned flags) { return *event = calloc(1, sizeof **event), 0; }
int cuEventDestroy_v2(struct event *event) { return free(event), 0; }

int cuEventRecord(struct event *event, uint64_t stream) {
  LOCKED;
  *event = (struct event){stream_at(stream), stream_at(stream)->queued};
  return forbidden_if(event->stream->capture);
}

int cuEventQuery(struct event *event) {
  LOCKED;
  return event->stream && event->queued > event->stream->finished ? NOT_READY : 0;
}

int cuEventSynchronize(struct event *event) {
  LOCKED;
  if (event->stream && event->queued > event->stream->finished) event->stream->finished = event->queued;
  return 0;
}

/* The work that a stream is made to wait for counts as finished. */
int cuStreamWaitEvent(uint64_t stream, struct event *event, unsigned flags) {
  cuEventSynchronize(event);
  LOCKED;
  return forbidden_if(stream_at(stream)->capture);
}
