package io.lazyfree.suite;

import java.util.Random;
import java.util.stream.IntStream;

/**
 * The geometry of a generated convolution or pooling. The window's sides are powers of two, so that a mean is exact.
 *
 * @param images the size of the batch
 * @param outputs the channels of the result
 * @param imageHeight of the input
 * @param imageWidth of the input
 * @param height of the window
 * @param width of the window
 * @param stride in both directions
 * @param padding above and below
 */
record Window(
        int images, int outputs, int imageHeight, int imageWidth, int height, int width, int stride, int padding) {
    /** One whose result has this shape. */
    static Window giving(int rows, int columns, Random random) {
        int outputs = divisor(columns, random);
        int down = divisor(columns / outputs, random);
        int across = columns / outputs / down;
        int height = 1 << random.nextInt(3);
        int width = 1 << random.nextInt(2);
        int stride = 1 + random.nextInt(2);
        int padding = height > 2 ? random.nextInt(2) : 0;
        return new Window(rows, outputs, (down - 1) * stride + height - 2 * padding, (across - 1) * stride + width,
                height, width, stride, padding);
    }

    static int divisor(int number, Random random) {
        int[] divisors = IntStream.rangeClosed(1, number).filter(each -> number % each == 0).toArray();
        return divisors[random.nextInt(divisors.length)];
    }

    int pixels() {
        return imageHeight * imageWidth;
    }

    String pooling() {
        return "%s, pool_size=[%d, %d]".formatted(arguments(outputs), height, width);
    }

    String filterShape(int channels) {
        return "filter_shape=[%d, %d, %d, %d]".formatted(outputs, channels, height, width);
    }

    String arguments(int channels) {
        return "stride=[%d, %1$d], padding=[%d, 0], input_shape=[%d, %d, %d, %d]"
                .formatted(stride, padding, images, channels, imageHeight, imageWidth);
    }
}
