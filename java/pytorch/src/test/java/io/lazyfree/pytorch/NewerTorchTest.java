package io.lazyfree.pytorch;

class NewerTorchTest extends TensorContract {
    @Override
    String generation() {
        return "newer";
    }
}
