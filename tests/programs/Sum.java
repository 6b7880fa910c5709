/** Prints how many CPUs Java believes that it has, and a sum that its common pool works out. */
public class Sum {
    public static void main(String[] arguments) {
        long sum = java.util.stream.LongStream.range(0, 1_000_000).parallel().sum();
        System.out.println(Runtime.getRuntime().availableProcessors() + " " + sum);
    }
}
