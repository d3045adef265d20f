// One visit to the console, by keyboard alone. integration/console_test.go runs it.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import { after, test } from 'node:test'

import {
  SANDBAR_ADMIN_KEY, SANDBAR_API_KEY, SANDBAR_URL,
  api, browser, complaints, confirm, dialog, eventually, hasFocus, page, press, role, rowWith, screenshot, see, tabTo, type,
} from './browser.js'

const markup = '<img src=x onerror=alert(1) class=injected>'
const admin = '/admin/api/v1'
const screen = page.locator('.xterm-rows')
let sandbox
let failed = false

/** A poll can be on its way when its sandbox stops running or is deleted. */
const latePoll = /status of (404|409) .*\/(stats|egress-refusals|sbx_[\w-]+)$/

/** Each step starts where the last one ended. expected matches the failed requests that it provokes. */
function step(name, run, expected = /^$/) {
  test(name, async (t) => {
    if (failed) return t.skip('an earlier step failed')
    try {
      await run()
      assert.equal(await page.locator('.injected').count(), 0, 'text became markup')
      assert.deepEqual(await page.locator('.notice.failed').allTextContents(), [])
      assert.deepEqual(complaints.splice(0).filter((each) => !expected.test(each) && !latePoll.test(each)), [])
    } catch (error) {
      failed = true
      await screenshot('failure')
      t.diagnostic(`${complaints.join('\n')}\n${await page.locator('body').ariaSnapshot()}`)
      throw error
    }
  })
}

const inState = (state) => see(new RegExp(`^${state}$`), role('status', 'State'))
const terminalSays = (text) => see(text, role('status', 'Terminal'))
const attachedAfter = (sockets) => page.waitForFunction((before) => window.sockets.slice(before).at(-1)?.latest.attached, sockets)
const processes = async () => JSON.stringify(await api('GET', `${sandbox}/processes`))

async function enter(line) {
  await page.locator('.xterm textarea:focus').waitFor()
  await page.keyboard.insertText(line)
  await page.keyboard.press('Enter')
}

async function signIn(key) {
  await type('Key', key)
  await page.keyboard.press('Enter')
}

async function download(name) {
  const [file] = await Promise.all([page.waitForEvent('download'), press('button', `Download ${name}`)])
  return { name: file.suggestedFilename(), content: await readFile(await file.path()) }
}

async function upload(name, buffer) {
  const [chooser] = await Promise.all([page.waitForEvent('filechooser'), press('button', 'Upload')])
  await chooser.setFiles({ name, mimeType: 'text/html', buffer })
}

after(() => browser.close())

step('signing in', async () => {
  // The terminal's sockets are kept, for a step that breaks one and floods another.
  await page.addInitScript(() => {
    window.sockets = []
    window.WebSocket = class extends WebSocket {
      constructor(url) {
        super(url)
        window.sockets.push(this)
        this.latest = {}
        this.addEventListener('message', ({ data }) => (this.latest[JSON.parse(data).type] = JSON.parse(data)))
      }
    }
  })
  await page.goto(SANDBAR_URL)
  await signIn('pässword')
  await see('That is not a Sandbar key')
  await signIn(`e2b_${'0'.repeat(40)}`)
  await see('does not know that key')
  await screenshot('sign-in')
  await signIn(` ${SANDBAR_API_KEY} `)
  await see('No sandboxes yet')
  assert.ok(await hasFocus(role('heading', 'Sandboxes')))
  assert.equal(await role('link', 'Hosts').count(), 0)
  assert.deepEqual(await page.evaluate(() => [localStorage.length, document.cookie]), [0, ''])
}, /status of 401 .*\/v1\/usage$/)

step('the policy stops markup and inline script', async () => {
  await assert.rejects(page.evaluate((text) => (document.body.innerHTML = text), markup), /TrustedHTML/)
  await assert.rejects(page.evaluate(() => (document.createElement('script').text = 'alert(1)')), /TrustedScript/)
}, /Trusted(HTML|Script)/)

step('creating a sandbox', async () => {
  await press('button', 'New sandbox')
  await dialog.waitFor()
  await page.keyboard.press('Escape')
  await dialog.waitFor({ state: 'detached' })
  assert.ok(await hasFocus(role('button', 'New sandbox')))
  await press('button', 'New sandbox')
  await type('Name', markup)
  await type('vCPUs', '99')
  await page.keyboard.press('Enter')
  await see('must be from 1 to 32', dialog)
  await screenshot('create')
  await type('vCPUs', '1')
  await type('Or an OCI image', 'Not An Image')
  await page.keyboard.press('Enter')
  await see('image: must be', dialog)
  await type('Or an OCI image', ' ')
  await type('Suspend when idle for', '2h')
  await confirm('Create')
  await inState('running')
  await role('heading', markup).waitFor()
  sandbox = `/v1${new URL(page.url()).hash.slice(1)}`
  await api('PATCH', sandbox, { metadata: { note: markup } })
  await see(`note = ${markup}`)
  await see('suspend after 2 h')
  await see('of 512 MiB', role('group', 'Memory'))
  await see(/^\d+%$/, role('group', 'CPU'))
  await press('button', 'Read the VM’s console')
  await role('region', 'VM console').waitFor()
  await screenshot('details')
  await api('POST', '/v1/templates/broken/builds', {
    recipe: { origin: { from_template: { base: 'base' } }, steps: [{ run: { command: `echo '${markup}' $((6*7)); exit 3` } }] },
  })
}, /status of 400 .*\/v1\/sandboxes$/)

step('the terminal', async () => {
  await press('link', 'Terminal')
  await terminalSays(/^Connected/)
  await page.keyboard.type('echo $((6*7))€\n')
  await see('42€', screen)
  await enter(`printf '\\e[38;2;255;128;0m%s\\e[0m \\e]8;;http://a.test\\a%s\\e]8;;\\a\\n' '${markup}'{1,2}`)
  await see(`${markup}1 ${markup}2`, screen)

  const rows = await screen.locator('> div').count()
  await page.setViewportSize({ width: 1120, height: 800 })
  await eventually('the terminal grows', async () => await screen.locator('> div').count() > rows)
  await enter('echo rows=$(stty size)')
  await see(`rows=${await screen.locator('> div').count()} `, screen)
  await page.setViewportSize({ width: 1120, height: 700 })

  await enter('clear; kept=yes; echo once-$kept')
  await see('once-yes', screen)
  await page.evaluate(() => window.sockets.at(-1).close())
  await attachedAfter(1)
  await enter('echo still-$kept')
  await see('still-yes', screen)
  assert.equal(await screen.getByText('once-yes').count(), 1)

  // An emulated guest cannot outrun the screen, so the flood is made up.
  const opened = await page.evaluate(() => {
    const socket = window.sockets.at(-1)
    socket.onmessage({ data: JSON.stringify({ ...socket.latest.stdout, data_base64: 'A'.repeat(6 << 20) }) })
    return window.sockets.length
  })
  await attachedAfter(opened)
  await enter('echo calm-$kept')
  await see('calm-yes', screen)

  await page.keyboard.press('Shift+Escape')
  assert.ok(await hasFocus(role('button', 'New shell')))
})

step('refused egress', async () => {
  await press('link', 'Refused egress')
  await see('Nothing has been refused')
  await press('link', 'Terminal')
  await enter('getent hosts denied.test; echo asked-$kept')
  await see('asked-yes', screen)
  await press('link', 'Refused egress')
  await see('DNS', rowWith('denied.test'))
  await screenshot('egress')
})

step('files', async () => {
  const odd = `${markup} #?&%.html`
  const script = `<script class=injected>alert(1)</script>${markup}€`
  await api('POST', `${sandbox}/files:write`, { path: `work/${odd}`, parents: true, data_base64: Buffer.from(`\ufeff${script}\r\n`).toString('base64') })
  await press('link', 'Terminal')
  await enter('mkdir work/many; touch work/many/{1..101}; ln -s many work/link; mkfifo work/pipe; seq 99999 >work/long; echo made-$kept')
  await see('made-yes', screen)
  await press('link', 'Files')
  await press('button', 'work/')
  await role('button', odd).waitFor()
  await screenshot('files')
  await press('button', odd)
  assert.equal(await role('region', 'Content').textContent(), `${script}\r\n`)
  await screenshot('file')
  assert.equal(String((await download(odd)).content), `\ufeff${script}\r\n`)
  for (const [name, shown] of [['long', 'The first 256 KiB of 575.1 KiB'], ['pipe', 'no content to show'], ['link', 'Page 1']]) {
    await press('button', 'Up')
    await press('button', name)
    await see(shown)
  }
  await role('button', 'Next').press('Enter')
  await role('button', '101').waitFor()
  await type('Path', '/no/such')
  await page.keyboard.press('Enter')
  await see('/no/such', page.getByRole('alert'))
  await type('Path', 'work')
  await page.keyboard.press('Enter')
  assert.equal((await download('many')).name, 'many.tar')

  // More than the API origin carries.
  const big = randomBytes(5 << 20)
  await upload('big €.bin', Buffer.from('old'))
  await see('3 B', rowWith('big €.bin'))
  await upload('big €.bin', big)
  await confirm('Replace')
  await see('5 MiB', rowWith('big €.bin'))
  assert.ok((await download('big €.bin')).content.equals(big))
  await press('button', 'big €.bin')
  await see('This file is not text')
}, /status of 404 .*files:stat$/)

step('pausing, with the terminal open', async () => {
  await press('button', 'Pause')
  await inState('paused')
  await see('This needs a running sandbox')
  await press('link', 'Terminal')
  await terminalSays('Waiting for the sandbox')
  await press('button', 'Resume')
  await terminalSays(/^Connected/)
  await tabTo(role('textbox', 'Terminal input'))
  await enter('echo resumed-$kept; exit 7')
  await see('resumed-yes', screen)
  await terminalSays('exited with code 7')
})

step('snapshots', async () => {
  await press('link', 'Snapshots', role('navigation', 'Sandbox'))
  await see('No snapshots yet')
  await press('button', 'Take a snapshot')
  await type('Label', markup)
  await confirm('Take')
  await see('ready', rowWith(markup))
  await screenshot('snapshots')
  await api('POST', `${sandbox}/files:remove`, { path: 'work/long' })
  await press('button', `Roll back to ${markup}`)
  await confirm('Roll back')
  await see('Rolled back to')
  await api('POST', `${sandbox}/files:stat`, { path: 'work/long' })
})

step('leaving a sandbox hangs its shell up', async () => {
  await press('link', 'Terminal')
  await press('button', 'New shell')
  await terminalSays(/^Connected/)
  assert.match(await processes(), /bash/)
  await press('link', 'Sandboxes')
  await see('running', rowWith(markup))
  await screenshot('sandboxes')
  await eventually('the shell ends', async () => !/bash/.test(await processes()))
})

step('leaving a suspended sandbox does not wake it', async () => {
  await press('link', markup)
  await press('link', 'Terminal')
  await terminalSays(/^Connected/)
  await press('button', 'Suspend')
  await inState('suspended')
  await terminalSays('Waiting for the sandbox')
  await press('link', 'Sandboxes')
  await page.waitForFunction(() => window.sockets.at(-1).readyState === WebSocket.CLOSED)
  assert.equal((await api('GET', sandbox)).state, 'suspended')
})

step('booting from the disk asks, and names what it discards', async () => {
  await press('link', markup)
  await see(', with memory')
  // A boot takes long, and the CLI's test makes one with the same request.
  await page.route(`${SANDBAR_URL}${sandbox}:start`, (route) => route.fulfill({ json: { operation: { state: 'succeeded' } } }))
  await press('button', 'Boot from disk')
  await see('its saved processes and memory are lost', dialog)
  const [request] = await Promise.all([page.waitForRequest(/:start$/), confirm('Boot from disk')])
  assert.deepEqual(request.postDataJSON(), { discard_memory: true })
  await request.response()
  await page.unrouteAll()
  await press('button', 'Wake')
  await inState('running')
})

step('after a crash, Restore says that it boots the disk', async () => {
  await press('link', 'Terminal')
  await terminalSays(/^Connected/)
  await enter('touch work/last; sync; echo c | sudo tee /proc/sysrq-trigger')
  await inState('failed')
  await see('Its disk is saved', page.getByRole('alert'))
  await press('button', 'Restore')
  await see('No memory is saved, so it boots from its disk as it was when it failed', dialog)
  await press('button', 'Cancel', dialog)
})

// Losing a host takes a whole lease, so the crashed sandbox is shown to the page as one whose host was lost.
step('after a lost host, Start and Restore say how far they go back', async () => {
  const crashed = await api('GET', sandbox)
  const lost = { ...crashed, failure_code: 'host_lost', unsaved_work_lost: true, saved_with_memory: true, saved_at: '2020-02-03T12:00:00Z', disk_saved_at: '2020-02-03T12:00:00Z' }
  await page.route(SANDBAR_URL + sandbox, (route) => route.fulfill({ json: lost }))
  await see('It was last saved on 3 Feb 2020, 12:00', page.getByRole('alert'))
  await press('button', 'Start')
  await see(/saved on 3 Feb 2020, 12:00\. All that it did after that is lost.*Restore keeps them/, dialog)
  await screenshot('going-back')
  await press('button', 'Cancel', dialog)
  await press('button', 'Restore')
  await see(/continues from the memory and disk that were saved on 3 Feb 2020.*after that is lost/, dialog)

  // The sandbox changes under the dialog, so the yes does not count.
  lost.saved_at = '2019-02-03T12:00:00Z'
  await press('button', 'Restore', dialog)
  await see(/saved on 3 Feb 2019.*Start boots its newer disk, of 3 Feb 2020/, dialog)
  await press('button', 'Cancel', dialog)

  lost.saved_at = null
  await see('None of its state was saved', page.getByRole('alert'))
  assert.equal(await role('button', /^(Start|Restore)$/).count(), 0)
  await page.unrouteAll()
  assert.equal((await api('GET', sandbox)).state, 'failed')
  await press('button', 'Restore')
  await confirm('Restore')
  await inState('running')
  await api('POST', `${sandbox}/files:stat`, { path: 'work/last' })
})

step('templates and build logs', async () => {
  for (let i = 10; i < 35; i++) await api('POST', '/v1/templates', { name: `t${i}`, description: markup })
  await press('link', 'Templates')
  await see('Built in', rowWith('base'))
  await press('button', 'Next')
  await see(markup, rowWith('t34'))
  assert.ok(await hasFocus(role('button', 'Previous')))
  await screenshot('templates')
  await press('link', /^bld_/)
  await inState('failed')
  await see(`${markup} 42`, role('region', 'Build log'))
  await screenshot('build')
  await page.goto(`${SANDBAR_URL}/console/#/templates/base`)
  await see('latest', role('table', 'Releases'))
  await see('No builds in the last week')
})

step('hosts', async () => {
  await page.goto(`${SANDBAR_URL}/console/#/hosts`)
  await see('needs an administrator’s key')
  await signIn(SANDBAR_ADMIN_KEY)
  const hosts = (await api('GET', `${admin}/nodes`)).data
  const [idle, busy] = hosts.sort((a, b) => a.sandboxes - b.sandboxes).map((host) => rowWith(host.url))
  await press('button', /^Cordon/, idle)
  await see('cordoned', idle)
  assert.ok(await hasFocus(role('button', /^Uncordon/, idle)), 'the focus is lost when its row changes')
  await press('button', /^Drain/, idle)
  await confirm('Drain')
  await see('drained', idle)
  await screenshot('hosts')
  await press('button', /^Uncordon/, idle)
  await see('ready', idle)
  await press('link', /./, busy)
  await see('running', rowWith(markup))
  await screenshot('host')
  await press('link', 'Built-in templates')
  await see('Built in', rowWith('base'))
})

step('pools', async () => {
  await press('link', 'Pools')
  await press('button', 'New pool')
  await press('checkbox', 'Enabled')
  await confirm('Save')
  await press('button', 'Edit the pool of base')
  await type('VMs to keep ready', '3')
  await confirm('Save')
  await see('0 of 3', rowWith('disabled'))
  await screenshot('pools')
  await press('button', 'Delete the pool of base')
  await confirm('Delete')
  await see('No warm pools')
  await press('button', 'New policy')
  await type('VMs ready for each release', '0')
  await confirm('Save')
  await press('button', 'Delete the policy of base')
  await confirm('Delete')
  await see('No policies')
})

step('a service that cannot be reached, on a narrow dark screen', async () => {
  await page.emulateMedia({ colorScheme: 'dark' })
  await page.setViewportSize({ width: 380, height: 700 })
  await page.route(`${SANDBAR_URL}/v1/snapshots?*`, (route) => route.abort())
  await press('link', 'Snapshots')
  await see(`Cannot reach ${SANDBAR_URL}`)
  await page.unrouteAll()
  await see('ready', rowWith(markup))
  assert.equal(await page.getByRole('alert').count(), 0)
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), 'the page scrolls sideways')
  await screenshot('narrow')
  await page.setViewportSize({ width: 1120, height: 700 })
}, /ERR_FAILED .*\/v1\/snapshots/)

step('forking', async () => {
  await press('link', /^sbx_/)
  await press('button', 'Fork')
  await role('heading', `${markup}-1`).waitFor()
  await press('button', 'Delete')
  await confirm('Delete')
  await role('heading', 'Sandboxes').waitFor()
})

step('deleting', async () => {
  await press('link', markup)
  await press('button', 'Delete')
  await screenshot('delete')
  await confirm('Delete')
  await see('No sandboxes yet')
  await page.goBack()
  await see('There is no such sandbox')
  await press('link', 'Snapshots')
  await press('button', `Delete ${markup}`)
  await confirm('Delete')
  await see('No snapshots yet')
})

step('signing out, and a revoked key', async () => {
  await press('button', 'Sign out')
  assert.equal(await page.evaluate(() => sessionStorage.length), 0)
  const keys = `${admin}/organizations/${(await api('GET', '/v1/usage')).org_id}/keys`
  const { id, key } = await api('POST', keys, { name: 'brief' })
  await signIn(key)
  await see('No sandboxes yet')
  await api('DELETE', `${keys}/${id}`)
  await see('has expired or was revoked')
  assert.equal(await page.evaluate(() => sessionStorage.length), 0)
}, /status of 401 /)
