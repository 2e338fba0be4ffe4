// Usage: node build.js FOLDER
//
// Bundles each src/NAME.js, with the styles that it imports, into FOLDER/NAME.js and NAME.css.
// src/proof_page becomes the single file FOLDER/verify.html.
// LICENSES.txt covers every package that went in. The same sources give the same bytes.
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const HERE = dirname(fileURLToPath(import.meta.url));
const LICENCE_FILE = /^((un)?licen[cs]e|copying|notice)/i;
const PACKAGE_FOLDER = /^.*node_modules\/(?:@[^/]+\/)?[^/]+/;
const OPTIONS = {
  absWorkingDir: HERE,
  bundle: true,
  minify: true,
  metafile: true,
  legalComments: "none",
  logLevel: "warning",
  target: "es2022",
  loader: { ".png": "dataurl", ".svg": "dataurl" },
};

const read = (folder, name) => readFileSync(join(HERE, folder, name), "utf8").trim();
const about = (folder) => JSON.parse(read(folder, "package.json"));

function notice(folder) {
  const { name, version, license, author = "its authors" } = about(folder);
  const files = readdirSync(join(HERE, folder)).filter((file) => LICENCE_FILE.test(file));
  if (!license && !files.length) throw new Error(`${name} states no licence.`);
  const heading = `--- ${name} ${version}; ${license ?? "as below"} ---`;
  const texts = files.sort().map((file) => read(folder, file));
  return [heading, ...(texts.length ? texts : [`Copyright ${author.name ?? author}`])].join("\n");
}

/** A package may come with its dependencies already bundled in, so those count too. */
function notices(...builds) {
  const inputs = builds.flatMap(({ metafile }) => Object.keys(metafile.inputs));
  const folders = new Set(inputs.flatMap((path) => path.match(PACKAGE_FOLDER) ?? []));
  for (const folder of folders) {
    const names = Object.keys(about(folder).dependencies ?? {});
    for (const name of names.filter((each) => !each.startsWith("@types/"))) {
      const nested = `${folder}/node_modules/${name}`;
      folders.add(existsSync(join(HERE, nested)) ? nested : `node_modules/${name}`);
    }
  }
  const heading = "The pages are built with these packages, from npm:";
  return `${[heading, ...[...folders].sort().map(notice)].join("\n\n")}\n`;
}

/** Its policy lets only its own script and style run, and forbids every request. */
function proofPage(built) {
  const [script, style] = [".js", ".css"].map(
    (end) => built.outputFiles.find(({ path }) => path.endsWith(end)).text,
  );
  const hash = (text) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
  const allowed = `script-src ${hash(script)}; style-src ${hash(style)}; img-src data:`;
  const parts = {
    script,
    style,
    policy: `default-src 'none'; ${allowed}; form-action 'none'; base-uri 'none'`,
    licences: notices(built).replaceAll("&", "&amp;").replaceAll("<", "&lt;"),
  };
  const template = readFileSync(join(HERE, "src/proof_page/page.html"), "utf8");
  return template.replace(/{{(\w+)}}/g, (_, name) => parts[name]);
}

const outdir = resolve(process.argv[2]);
const sources = readdirSync(join(HERE, "src")).filter((name) => name.endsWith(".js"));
const scripts = await build({
  ...OPTIONS,
  entryPoints: sources.sort().map((name) => `src/${name}`),
  format: "esm",
  splitting: true,
  outdir,
});

// A report is one file, so it holds this script whole, with the licences of what is in it.
const report = await build({
  ...OPTIONS,
  entryPoints: ["src/report/main.js"],
  write: false,
  outdir,
});
const { text } = report.outputFiles.find(({ path }) => path.endsWith(".js"));
writeFileSync(join(outdir, "report.js"), `/*\n${notices(report)}*/\n${text}`.replaceAll("\r", ""));

const page = await build({
  ...OPTIONS,
  entryPoints: ["src/proof_page/main.js"],
  write: false,
  outdir,
});
writeFileSync(join(outdir, "verify.html"), proofPage(page));
writeFileSync(join(outdir, "LICENSES.txt"), notices(scripts, report, page));
