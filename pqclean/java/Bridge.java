import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.security.SecureRandom;
import org.bouncycastle.crypto.CipherParameters;
import org.bouncycastle.crypto.params.ParametersWithRandom;
import org.bouncycastle.pqc.crypto.MessageSigner;
import org.bouncycastle.pqc.crypto.snova.*;
import org.bouncycastle.pqc.legacy.hawk.*;

/**
 * Serves Bouncy Castle's HAWK and SNOVA on standard input and output, until the input ends.
 *
 * <p>A request or reply is a count and that many fields, each a length and its bytes; numbers are 32
 * bits, big-endian. A request's fields are operation, parameter set, key, message and signature, as
 * far as it needs them. A reply with no fields is a refusal, or a signature that does not hold.
 * The operation "clock" stands alone, and gives the serving thread's CPU time as 64 bits.
 */
public final class Bridge {
    private static final SecureRandom RANDOM = new SecureRandom();
    private static final byte[][] REFUSED = {};

    private interface Scheme {
        byte[][] generate();

        MessageSigner signer();

        CipherParameters publicKey(byte[] key);

        CipherParameters secretKey(byte[] key);
    }

    private record Hawk(HawkParameters set) implements Scheme {
        public byte[][] generate() {
            var generator = new HawkKeyPairGenerator();
            generator.init(new HawkKeyGenerationParameters(RANDOM, set));
            var pair = generator.generateKeyPair();
            return new byte[][] {
                ((HawkPublicKeyParameters) pair.getPublic()).getEncoded(),
                ((HawkPrivateKeyParameters) pair.getPrivate()).getEncoded(),
            };
        }

        public MessageSigner signer() {
            return new HawkSigner();
        }

        public CipherParameters publicKey(byte[] key) {
            return new HawkPublicKeyParameters(set, key, 0, key.length);
        }

        public CipherParameters secretKey(byte[] key) {
            return new HawkPrivateKeyParameters(set, key, 0, key.length);
        }
    }

    private record Snova(SnovaParameters set) implements Scheme {
        public byte[][] generate() {
            var generator = new SnovaKeyPairGenerator();
            generator.init(new SnovaKeyGenerationParameters(RANDOM, set));
            var pair = generator.generateKeyPair();
            return new byte[][] {
                ((SnovaPublicKeyParameters) pair.getPublic()).getEncoded(),
                ((SnovaPrivateKeyParameters) pair.getPrivate()).getEncoded(),
            };
        }

        public MessageSigner signer() {
            return new SnovaSigner();
        }

        public CipherParameters publicKey(byte[] key) {
            return new SnovaPublicKeyParameters(set, key);
        }

        public CipherParameters secretKey(byte[] key) {
            return new SnovaPrivateKeyParameters(set, key);
        }
    }

    private static Scheme scheme(String name) throws ReflectiveOperationException {
        return switch (name) {
            case "HAWK-512" -> new Hawk(HawkParameters.Hawk_512);
            case "HAWK-1024" -> new Hawk(HawkParameters.Hawk_1024);
            default -> {
                var field = SnovaParameters.class.getField(name.replace('-', '_') + "_SSK");
                yield new Snova((SnovaParameters) field.get(null));
            }
        };
    }

    private static byte[][] answer(byte[][] request) throws ReflectiveOperationException {
        var operation = new String(request[0], StandardCharsets.US_ASCII);
        if (operation.equals("clock")) {
            long used = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
            return new byte[][] {ByteBuffer.allocate(8).putLong(used).array()};
        }
        var scheme = scheme(new String(request[1], StandardCharsets.US_ASCII));
        var signer = scheme.signer();
        try {
            return switch (operation) {
                case "generate" -> scheme.generate();
                case "sign" -> {
                    signer.init(true, new ParametersWithRandom(scheme.secretKey(request[2]), RANDOM));
                    yield new byte[][] {signer.generateSignature(request[3])};
                }
                case "verify" -> {
                    signer.init(false, scheme.publicKey(request[2]));
                    yield signer.verifySignature(request[3], request[4]) ? new byte[1][0] : REFUSED;
                }
                default -> REFUSED;
            };
        } catch (RuntimeException malformed) {
            return REFUSED;
        }
    }

    public static void main(String[] arguments) throws IOException, ReflectiveOperationException {
        var in = new DataInputStream(new BufferedInputStream(System.in));
        var out = new DataOutputStream(new BufferedOutputStream(System.out));
        try {
            while (true) {
                var request = new byte[in.readInt()][];
                for (int i = 0; i < request.length; i++) {
                    in.readFully(request[i] = new byte[in.readInt()]);
                }
                var reply = answer(request);
                out.writeInt(reply.length);
                for (var field : reply) {
                    out.writeInt(field.length);
                    out.write(field);
                }
                out.flush();
            }
        } catch (EOFException callerGone) {
            return;
        }
    }
}
