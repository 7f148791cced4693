package io.lazyfree.pytorch;

class OlderTorchTest extends TensorContract {
    @Override
    String generation() {
        return "older";
    }
}
