package example

import io.lazyfree.{GpuPool, LazyFreeCache}
import scala.util.Using

/** The main job, on a simulated device unless the argument is a GPU's number. */
object Main {
  private val MiB = 1L << 20

  def main(arguments: Array[String]): Unit = {
    val builder = arguments.headOption match {
      case Some(ordinal) => GpuPool.builder().device(ordinal.toInt)
      case None          => GpuPool.builder().simulated(1024 * MiB)
    }
    Using.resource(builder.build()) { pool =>
      val sent = "there and back".getBytes("UTF-8")
      val received = new Array[Byte](sent.length)
      Using.resource(pool.buffer(sent.length.toLong)) { buffer =>
        buffer.copyFrom(sent)
        buffer.copyTo(received)
      }
      assert(sent.sameElements(received), "the bytes come back")

      pool.free(pool.allocate(MiB))
      val driverCalls = pool.stats().driverCalls()
      pool.free(pool.allocate(MiB))
      assert(pool.stats().driverCalls() == driverCalls, "reuse needs no driver call")

      Using.resource(LazyFreeCache.create(16 * MiB, (address, _) => pool.free(address))) { cache =>
        val address = pool.allocate(MiB)
        cache.add(address, MiB)
        assert(cache.takeExact(MiB) == address, "the cache returns the block")
        cache.add(address, MiB)
      }

      val stats = pool.stats()
      assert(stats.allocations() == 4 && stats.frees() == 4 && stats.liveBytes() == 0, "the counters balance")
      println(s"Scala on ${pool.device().name()}: $stats")
    }
  }
}
