package io.lazyfree.examples

import io.lazyfree.{GpuPool, LazyFreeCache}
import scala.util.Using

/** Uses the pool and the cache from Scala, on GPU 0 or, with `--simulated`, on no GPU. */
object ScalaExample {
  private val MiB: Long = 1L << 20

  def main(args: Array[String]): Unit = {
    val builder = args.toList match {
      case Nil                 => GpuPool.builder().device(0)
      case List("--simulated") => GpuPool.builder().simulated(1024 * MiB)
      case other               => throw new IllegalArgumentException(s"the only option is --simulated, but got $other")
    }
    Using.resource(builder.build()) { pool =>
      val sent = Array(1f, 2f, 3f)
      val back = new Array[Float](sent.length)
      Using.resource(pool.buffer(4L * sent.length)) { buffer =>
        buffer.copyFrom(sent)
        buffer.copyTo(back)
      }
      assert(sent.sameElements(back), "the numbers come back")

      pool.free(pool.allocate(MiB))
      val driverCalls = pool.stats().driverCalls()
      pool.free(pool.allocate(MiB))
      assert(pool.stats().driverCalls() == driverCalls, "reuse needs no driver call")

      // The cache frees what it evicts, and what it still has when it closes.
      Using.resource(LazyFreeCache.create(16 * MiB, (address, _) => pool.free(address))) { cache =>
        val address = pool.allocate(MiB)
        cache.add(address, MiB)
        assert(cache.takeExact(MiB) == address, "the cache returns the block")
        cache.add(address, MiB)
      }

      val stats = pool.stats()
      assert(stats.allocations() == 4 && stats.frees() == 4 && stats.liveBytes() == 0, "the counters balance")
      println(s"${back.mkString("[", ", ", "]")} came back from ${pool.device().name()}")
    }
  }
}
