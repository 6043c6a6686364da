// The diamond's last node. It runs on the driver's thread, and may not call CUDA.
extern "C" void add_one(void* d) {
  for (int i = 0; i < SIZE; ++i) static_cast<float*>(d)[i] += 1;
}
