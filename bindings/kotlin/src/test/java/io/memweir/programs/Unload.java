package io.memweir.programs;

import java.lang.ref.WeakReference;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;

/**
 * Runs Tenant from the jars and folders that are its arguments, and waits for their class loader to
 * be collected. It is Java so that it needs no Kotlin of its own.
 */
public final class Unload {
  public static void main(String[] arguments) throws Exception {
    WeakReference<ClassLoader> loader = runTenant(arguments);
    while (loader.get() != null) {
      System.gc();
      Thread.sleep(50);
      hurryJnaIfIdle();
    }
    System.out.println("collected");
  }

  private static WeakReference<ClassLoader> runTenant(String[] places) throws Exception {
    URL[] urls = new URL[places.length];
    for (int i = 0; i < places.length; i++) {
      urls[i] = Path.of(places[i]).toUri().toURL();
    }
    ClassLoader withoutTests =
        new ClassLoader(Unload.class.getClassLoader()) {
          @Override
          protected Class<?> loadClass(String name, boolean resolve) throws ClassNotFoundException {
            if (name.startsWith("io.memweir.")) {
              throw new ClassNotFoundException(name);
            }
            return super.loadClass(name, resolve);
          }
        };
    URLClassLoader loader = new URLClassLoader(urls, withoutTests);
    Thread.currentThread().setContextClassLoader(loader);
    Object tenant = loader.loadClass("io.memweir.programs.Tenant").getConstructor().newInstance();
    ((Runnable) tenant).run();
    Thread.currentThread().setContextClassLoader(null);
    loader.close();
    return new WeakReference<>(loader);
  }

  /** JNA's thread ends by itself once it has had nothing to watch for 30 seconds. */
  private static void hurryJnaIfIdle() throws Exception {
    for (Thread thread : Thread.getAllStackTraces().keySet()) {
      if (thread.getName().equals("JNA Cleaner")) {
        Class<?> type = thread.getClass().getEnclosingClass();
        var first = type.getDeclaredField("firstCleanable");
        var own = type.getDeclaredField("cleanerThread");
        first.setAccessible(true);
        own.setAccessible(true);
        Object cleaner = type.getMethod("getCleaner").invoke(null);
        if (first.get(cleaner) == null) {
          thread.interrupt();
          own.set(cleaner, null);
        }
      }
    }
  }
}
